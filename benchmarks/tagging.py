"""The tagger and the intent model, with default settings."""

import harness  # isort: skip
import gzip
import random

from harness import best_times, evaluate, table
from peers import crfsuite

import plait


def conlleval_f1(sentences, predictions):
    import conlleval

    lines = []
    for rows, tags in zip(sentences, predictions):
        lines += [f"{row[0]} {row[-1]} {tag}" for row, tag in zip(rows, tags)] + [""]
    return 100 * conlleval.evaluate(lines)["overall"]["chunks"]["evals"]["f1"]


def chunking(data, scratch):
    train, test = data / "conll2000/train.txt.gz", data / "conll2000/test.txt.gz"
    # Fills Numba's cache, so that the timed run does not compile.
    harness.plait("train", "tagger", test, "-o", scratch / "plait", "--epochs", 1)
    runs = {
        "plait": harness.plait("train", "tagger", train, "-o", scratch / "plait"),
        "CRFsuite, 100 L-BFGS iterations": harness.peer("crfsuite.py", "lbfgs", train, scratch / "lbfgs"),
        "CRFsuite, 10 perceptron passes": harness.peer("crfsuite.py", "ap", train, scratch / "ap"),
    }
    taggers = [plait.load(scratch / "plait").predict, *(crfsuite.tagger(scratch / name) for name in ("lbfgs", "ap"))]
    gold = crfsuite.read(test)
    inputs, words = [[row[:2] for row in rows] for rows in gold], sum(map(len, gold))
    times = best_times(*(lambda tag=tag: tag(inputs) for tag in taggers), rounds=5)
    rows = [
        [name, conlleval_f1(gold, tag(inputs)), f"{run.seconds:.1f}", round(run.megabytes), f"{words / spent:,.0f}"]
        for (name, run), tag, spent in zip(runs.items(), taggers, times)
    ]
    table("CoNLL-2000 chunks, with POS", ["", "F1", "Training (s)", "Peak (MB)", "Words a second"], rows)
    assert abs(evaluate(scratch / "plait", test)["f1"] - rows[0][1]) < 1e-9, "evaluate disagrees with conlleval"


def factorial(data, scratch):
    rows = []
    for inference in ("bp", "mean-field", "independent"):
        flags = ["--target", 2, "--target", 3, "--inference", inference]
        run = harness.plait("train", "tagger", data / "conll2000/train.txt.gz", "-o", scratch / "model", *flags)
        report = evaluate(scratch / "model", data / "conll2000/test.txt.gz")
        pos, chunks = report["targets"].values()
        rows.append([inference, pos["accuracy"], chunks["f1"], report["joint_accuracy"], round(run.seconds)])
    header = ["Inference", "POS accuracy", "Chunk F1", "Joint accuracy", "Training (s)"]
    table("CoNLL-2000 POS and chunks, from words alone", header, rows)


def intents(data, scratch):
    rows = []
    for corpus in ("snips", "atis", "top-navigation"):
        for inference in ("exact", "independent"):
            model = scratch / "model"
            run = harness.plait("train", "intent", data / corpus / "train", "-o", model, "--inference", inference)
            report = evaluate(model, data / corpus / "test")
            scores = [report[key] for key in ("f1", "intent_accuracy", "joint_accuracy")]
            rows.append([corpus, inference, *scores, round(run.seconds)])
    table("Intents and slots", ["Corpus", "Inference", "Slot F1", "Intent", "Whole query", "Training (s)"], rows)


def hidden(sentences, share, seed=0):
    rng = random.Random(seed)
    return [[[*row[:-1], "?" if rng.random() < share else row[-1]] for row in rows] for rows in sentences]


def partial_labels(data, scratch):
    train, rows = crfsuite.read(data / "conll2000/train.txt.gz"), []
    for share in (0, 0.5, 0.9):
        model = plait.tasks.Tagger().fit(hidden(train, share), unknown="?")
        report = model.evaluate(data / "conll2000/test.txt.gz")
        rows.append([f"{share:.0%}", *(report[key] for key in ("f1", "calibration_error", "span_calibration_error"))])
    header = ["Hidden", "F1", "Calibration error of tags", "Of spans"]
    table("CoNLL-2000 chunks, with labels hidden at random", header, rows)


def ten_times(data, scratch):
    harness.plait("train", "tagger", data / "conll2000/test.txt.gz", "-o", scratch / "model")
    text, rows = gzip.decompress((data / "conll2000/train.txt.gz").read_bytes()), []
    for times in (1, 1, 10):
        (scratch / "input").write_bytes(text * times)
        run = harness.plait("predict", scratch / "model", scratch / "input", "-o", scratch / "output")
        rows.append([f"{times * (len(text.split()) // 3):,}", run.seconds, round(run.megabytes)])
    table("plait predict on ten times the input", ["Words", "Time (s)", "Peak (MB)"], rows[1:])


if __name__ == "__main__":
    harness.main(chunking, factorial, intents, partial_labels, ten_times)
