"""From running text to CoNLL-U, with default settings and no vectors, by the official scorer."""

import harness  # isort: skip
import json

import numpy as np
from harness import best_times, resampled, table, with_interval
from peers import udpipe
from udtools import udeval

TREEBANKS = {
    "EWT": "ud-en-ewt/en_ewt-ud-{}.conllu.gz",
    "Sequoia": "ud-fr-sequoia/{}.conllu.gz",
    "Szeged": "ud-hu-szeged/hu_szeged-ud-{}.conllu.gz",
    "GSDSimp": "ud-zh-gsdsimp/{}.conllu.gz",
}
MEASURES = ["Words", "Sentences", "UPOS", "UFeats", "Lemmas", "UAS", "LAS"]


def files(data, name, scratch):
    """The training file, the test file unpacked, and its running text."""
    from plait.data.treebanks.conllu import as_running_text, read_treebank, running_text

    train, test = (data / TREEBANKS[name].format(part) for part in ("train", "test"))
    (scratch / "gold.conllu").write_text(udpipe.read(test), "utf-8")
    (scratch / "text.txt").write_text(running_text(as_running_text(read_treebank(test))), "utf-8")
    return train, scratch / "gold.conllu", scratch / "text.txt"


def official(gold, system):
    return udeval.evaluate(*(udeval.load_conllu_file(str(path)) for path in (gold, system)))


def percentages(scores):
    return [100 * scores[name].f1 for name in MEASURES]


def against_udpipe(data, scratch):
    names, rows = ("Szeged", "GSDSimp"), []
    theirs = [
        harness.peer("udpipe.py", data / TREEBANKS[each].format("train"), scratch / each, "all") for each in names
    ]
    import plait

    for name, their_run in zip(names, theirs):
        (train, gold, text), out = files(data, name, scratch), scratch / "out.conllu"
        # The first run fills Numba's cache, so that the timed one does not compile.
        harness.plait("train", "pipeline", gold, "-o", scratch / "model", "--epochs", 1)
        our_run = harness.plait("train", "pipeline", train, "-o", scratch / "model")
        model, peer = plait.load(scratch / "model"), udpipe.pipeline(scratch / name)
        tools = [
            lambda model=model, text=text, out=out: model.predict_file(text, out),
            lambda peer=peer, text=text, out=out: out.write_text(peer(text.read_text("utf-8")), "utf-8"),
        ]
        for tool, predict, run, spent in zip(
            ("plait", "UDPipe 1.4"), tools, (our_run, their_run), best_times(*tools, rounds=3)
        ):
            predict()
            scores = official(gold, out)
            speed = f"{scores['Words'].gold_total / spent:,.0f}"
            rows.append([name, tool, *percentages(scores), round(run.seconds), speed])
    table("The pipeline against UDPipe", ["", "", *MEASURES, "Training (s)", "Words a second"], rows)


def right_by_sentence(gold, system):
    """(sentences of the gold, 3): its words, and how many have the right UPOS and the right labelled arc."""
    gold, system = (udeval.load_conllu_file(str(path)) for path in (gold, system))
    found = {(word.span.start, word.span.end, word.columns[1].lower()): word for word in system.words}
    starts, counts = [each.start for each in gold.sentences], np.zeros((len(gold.sentences), 3))

    def arc(word):
        return word.parent and (word.parent.span.start, word.parent.columns[1].lower()), word.columns[7]

    for word in gold.words:
        ours = found.get((word.span.start, word.span.end, word.columns[1].lower()))
        right = (ours.columns[3] == word.columns[3], arc(ours) == arc(word)) if ours else (0, 0)
        counts[np.searchsorted(starts, word.span.start, "right") - 1] += (1, *right)
    return counts


def treebanks(data, scratch):
    rows, gains = [], {}
    for name in TREEBANKS:
        (train, gold, text), out, counts = files(data, name, scratch), scratch / "out.conllu", []
        for inference in ("bp", "independent"):
            run = harness.plait("train", "pipeline", train, "-o", scratch / "model", "--inference", inference)
            harness.plait("predict", scratch / "model", text, "-o", out)
            rows.append([name, inference, *percentages(official(gold, out)), round(run.seconds), round(run.megabytes)])
            counts.append(right_by_sentence(gold, out))
            if name == "Sequoia":
                report = json.loads(harness.plait("evaluate", scratch / "model", gold, "--json").output)
                ours = [report[each] for each in ("word_f1", "sentence_f1", "upos", "feats", "lemmas", "uas", "las")]
                np.testing.assert_allclose(ours, rows[-1][2:9], err_msg="evaluate disagrees with udtools")
        weights = resampled(len(counts[0]))
        gains[name] = 100 * (weights @ (counts[0] - counts[1])[:, 1:]) / (weights @ counts[0][:, :1])
    table("The pipeline on four treebanks", ["", "", *MEASURES, "Training (s)", "Peak (MB)"], rows)
    gains["Mean"] = np.mean(list(gains.values()), axis=0)
    rows = [[name, *map(with_interval, each.T)] for name, each in gains.items()]
    table("Tags and tree together, against the cascade", ["", "UPOS", "LAS"], rows)


def memory(data, scratch):
    train, _, text = files(data, "Szeged", scratch)
    harness.plait("train", "pipeline", train, "-o", scratch / "model", "--epochs", 1)
    sample, rows = text.read_text("utf-8") + "\n", []
    for megabytes in (1, 10):
        text.write_text(sample * round(megabytes * 1e6 / len(sample.encode())), "utf-8")
        run = harness.plait("predict", scratch / "model", text, "-o", scratch / "out.conllu")
        rows.append([f"{megabytes} MB", round(run.seconds), round(run.megabytes)])
    table("The pipeline on a long text", ["", "Seconds", "Peak (MB)"], rows)


if __name__ == "__main__":
    harness.main(against_udpipe, treebanks, memory)
