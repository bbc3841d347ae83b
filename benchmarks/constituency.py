"""The constituency parser and the joint model, with default settings and gold tags."""

import harness  # isort: skip
import numpy as np
from harness import best_times, evaluate, table
from peers import pcfg

import plait
from plait.formats.files import read_lines
from plait.formats.parallel_trees import read_parallel_trees
from plait.formats.trees import BracketScorer, read_trees

MODES = ("independent", "mean-field")


def parsing(data, scratch):
    rows = []
    for corpus, extension in [("craft-treebank", "tree"), ("gum-const", "ptb")]:
        train, test = (data / f"{corpus}/{part}.{extension}.gz" for part in ("train", "test"))
        run = harness.plait("train", "constituency", train, "-o", scratch / "model")
        report, model = evaluate(scratch / "model", test), plait.load(scratch / "model")
        (spent,) = best_times(lambda model=model, test=test: model.predict_file(test, scratch / "out"), rounds=1)
        baseline, scorer = pcfg.train(read_trees(train)), BracketScorer()
        for tree in read_trees(test):
            scorer.add(baseline(tree), tree)
        scores = [*(report[key] for key in ("precision", "recall", "f1")), scorer.report()["f1"]]
        rows.append([corpus, *scores, round(run.seconds), round(run.megabytes), f"{report['words'] / spent:,.0f}"])
    header = ["", "Precision", "Recall", "F1", "PCFG's F1", "Training (s)", "Peak (MB)", "Words a second"]
    table("Constituency parsing", header, rows)


def tallies(gold, predicted):
    """(pairs, 3, 4): for each tree and the links, what is right and its total for precision, then for recall."""
    counts = []
    for right, guess in zip(*(read_parallel_trees(each, with_gold=True) for each in (gold, predicted))):
        counts.append([])
        for side in (0, 1):
            scorer = BracketScorer()
            scorer.add(guess.trees[side], right.trees[side])
            counts[-1].append([scorer.report()[key] for key in ("correct", "predicted", "correct", "gold")])
        links, (sure, possible) = guess.gold.sure, right.gold
        counts[-1].append([len(links & possible), len(links), len(links & sure), len(sure)])
    return np.array(counts)


def f1(counts):
    """Of parsing, as the mean of the two sides, and of the links."""
    total = counts.sum(axis=0)
    scores = 200 / (total[:, 1] / total[:, 0] + total[:, 3] / total[:, 2])
    return np.array([scores[:2].mean(), scores[2]])


def splits(data, pair, scratch):
    folder = data / "parallel-trees" / pair
    if (folder / "train.tsv.gz").exists():
        yield folder / "train.tsv.gz", folder / "test.tsv.gz"
        return
    rows = list(read_lines(folder / "all.tsv.gz"))
    for fold in range(5):
        for name, held_out in [("train", False), ("test", True)]:
            chosen = [f"{row}\n" for number, row in enumerate(rows) if (number % 5 == fold) == held_out]
            (scratch / name).write_text("".join(chosen), "utf-8")
        yield scratch / "train", scratch / "test"


def joint(data, scratch):
    rows, costs, rng = [], [], np.random.default_rng(0)
    for pair in ("en-zh", "en-fr", "en-nl"):
        counts = {mode: [] for mode in MODES}
        for train, test in splits(data, pair, scratch):
            for mode in MODES:
                run = harness.plait("train", "joint", train, "-o", scratch / "model", "--inference", mode)
                decoding = harness.plait("predict", scratch / "model", test, "-o", scratch / "out")
                counts[mode].append(tallies(test, scratch / "out"))
        speed = len(counts[mode][-1]) / decoding.seconds
        costs.append([pair, round(run.seconds), round(run.megabytes), f"{speed:.1f}"])
        alone, together = (np.concatenate(counts[mode]) for mode in MODES)
        gains = [f1(together[draw]) - f1(alone[draw]) for draw in rng.integers(len(alone), size=(2000, len(alone)))]
        for name, a, b, (low, high) in zip(
            ("parsing", "links"), f1(alone), f1(together), np.percentile(gains, [2.5, 97.5], axis=0).T
        ):
            rows.append([pair, name, a, b, f"{b - a:+.2f} ({low:+.2f} to {high:+.2f})"])
    table("Joint against independent: F1", ["", "", "Independent", "Joint", "Gain (95% paired bootstrap)"], rows)
    table("The joint model's cost", ["", "Training (s)", "Peak (MB)", "Pairs a second, with start-up"], costs)


if __name__ == "__main__":
    harness.main(parsing, joint)
