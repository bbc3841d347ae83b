"""The dependency parser, with default settings, on gold tags and with punctuation counted."""

import harness  # isort: skip
import itertools

import numpy as np
from harness import best_times, evaluate, table
from peers import udpipe
from udtools import udeval

import plait


def official_scores(gold_text, system, scratch):
    (scratch / "gold").write_text(gold_text, "utf-8")
    scores = udeval.evaluate(*(udeval.load_conllu_file(str(path)) for path in (scratch / "gold", system)))
    return [100 * scores[name].f1 for name in ("UAS", "LAS")]


def hungarian(data, scratch):
    train, test = (data / f"ud-hu-szeged/hu_szeged-ud-{part}.conllu.gz" for part in ("train", "test"))
    # Fills Numba's cache, so that the timed run does not compile.
    harness.plait("train", "parser", test, "-o", scratch / "2", "--epochs", 1)
    runs = {f"plait, order {n}": harness.plait("train", "parser", train, "-o", scratch / n, "--order", n) for n in "21"}
    runs["UDPipe 1.4"] = harness.peer("udpipe.py", train, scratch / "udpipe")
    text, peer = udpipe.read(test), udpipe.parser(scratch / "udpipe")
    models, out = [plait.load(scratch / order) for order in "21"], scratch / "out"
    parsers = [lambda model=model: model.predict_file(test, out) for model in models]
    parsers.append(lambda: out.write_text(peer(udpipe.read(test)), "utf-8"))
    report, rows = evaluate(scratch / "2", test), []
    for (name, run), parse, spent in zip(runs.items(), parsers, best_times(*parsers, rounds=5)):
        parse()
        rows.append([name, *official_scores(text, out, scratch), round(run.seconds), f"{report['words'] / spent:,.0f}"])
    table("UD Hungarian-Szeged", ["", "UAS", "LAS", "Training (s)", "Words a second"], rows)
    np.testing.assert_allclose([report["uas"], report["las"]], rows[0][1:3], err_msg="evaluate disagrees with udtools")


def english(data, scratch):
    train, test = (data / f"ud-en-ewt/en_ewt-ud-{part}.conllu.gz" for part in ("train", "test"))
    model, rows = scratch / "parser", []

    def add_row(name, source, *flags):
        run = harness.plait("train", "parser", train, "-o", model, *flags)
        harness.plait("predict", model, source, "-o", scratch / "out")
        scores = official_scores(udpipe.read(test), scratch / "out", scratch)
        rows.append([name, *scores, round(run.seconds), round(run.megabytes)])

    add_row("order 2", test)
    add_row("order 1", test, "--order", 1)
    harness.plait("train", "tagger", train, "-o", scratch / "tagger", "--target", "UPOS", "--target", "XPOS")
    harness.plait("predict", scratch / "tagger", test, "-o", scratch / "tagged.conllu")
    add_row("order 2, on predicted UPOS and XPOS", scratch / "tagged.conllu", "--input", "UPOS", "--input", "XPOS")
    table("UD English-EWT", ["", "UAS", "LAS", "Training (s)", "Peak (MB)"], rows)


def some_sentences(path, count, copy):
    """Evenly spaced through the treebank, so that they are of all its genres."""
    sentences = udpipe.read(path).strip().split("\n\n")
    copy.write_text("\n\n".join(sentences[:: len(sentences) // count][:count]) + "\n\n", "utf-8")
    return copy


def treebanks(data):
    for name in ("ud-en-ewt", "ud-fr-sequoia", "ud-hu-szeged", "ud-zh-gsdsimp"):
        yield name, *(next((data / name).glob(f"*{part}.conllu.gz"), None) for part in ("train", "dev", "test"))


def small(data, scratch):
    rows, sizes = [], (20, 100, 400)
    for name, train, _, test in treebanks(data):
        reports = [
            plait.tasks.Parser().fit(some_sentences(train, size, scratch / "train.conllu")).evaluate(test)
            for size in sizes
        ]
        rows.append([name, *(f"{report['las']:.2f} ({report['calibration_error']:.1f})" for report in reports)])
    table("Few training sentences: LAS (calibration error)", ["", *map(str, sizes)], rows)


def approximation(data, scratch):
    size, items, rng = 6, 200, np.random.default_rng(0)
    candidates = np.array([(-1, *heads) for heads in itertools.product(range(size), repeat=size - 1)])
    is_tree = plait.DependencyTree(np.zeros((len(candidates), size, size))).log_prob(candidates) > -np.inf
    on = (candidates[is_tree, None, :] == np.arange(size)[:, None]).astype(float)
    a, b, c = np.array([each for each in itertools.permutations(range(size), 3) if 0 not in each[1:]]).T
    pairs = [((a[b < c], b[b < c]), (a[b < c], c[b < c])), ((a, b), (b, c))]
    rows, iterations = [], (1, 2, 3, 5, 10, 50)
    for deviation in (0.25, 0.5, 1.0):
        scores = rng.normal(size=(items, size, size))
        tree, factors = plait.DependencyTree(scores), []
        totals = np.einsum("bhd,thd->bt", scores, on)
        for first, second in pairs:
            weights = deviation * rng.normal(size=(items, len(first[0])))
            factors.append(plait.AllOn(weights, tree.variables[:, *first], tree.variables[:, *second]))
            totals += weights @ (on[:, *first] * on[:, *second]).T
        truth = np.einsum("bt,thd->bhd", np.exp(totals - np.logaddexp.reduce(totals, axis=1, keepdims=True)), on)
        graph = plait.FactorGraph(tree, *factors)
        guesses = [tree.marginals, *(plait.belief_propagation(graph, n).marginals(tree) for n in iterations)]
        rows.append([deviation, *(f"{np.abs(each - truth).sum() / items / (size - 1) / 2:.4f}" for each in guesses)])
    header = ["Deviation of pair scores", "Arcs alone", *(f"{n} iteration{'s' * (n > 1)}" for n in iterations)]
    table("BP against all 625 trees of 5 words: mean total variation of a word's head", header, rows)


if __name__ == "__main__":
    harness.main(hungarian, english, small, approximation)
