"""A pretrained embedder, with few examples and with many. SETFIT_PYTHON may name a Python that has setfit."""

import harness  # isort: skip
import json
import os
import random
import sys

import numpy as np
from few_examples import records
from harness import table
from peers import crfsuite
from real_text import query_columns

import plait
from plait.features.embedding.embedder import Embedder
from plait.features.embedding.files import Files

NAME = "Xenova/all-MiniLM-L6-v2"
SETFIT_STEPS = 40


def intents(data, scratch):
    rows, embedder = [], Embedder.named(NAME)
    # A test set's states are kept from one model to the next.
    with embedder.remembering():
        for corpus in ("clinc150", "banking77"):
            test, foreign = data / corpus / "test.jsonl.gz", data / "clinc150/oos-test.jsonl.gz"
            unlabelled = [record["text"] for record in records(data / corpus / "dev.jsonl.gz")]
            for examples in (5, 10):
                train = data / corpus / f"train-{examples}.jsonl.gz"
                model, taught = plait.tasks.IntentModel(embedder=embedder).fit(train), ""
                report, answers = model.evaluate(test), model.predict([record["text"] for record in records(foreign)])
                if examples == 5:
                    taught = model.fit(train, unlabelled=unlabelled, calibrate=False).evaluate(test)["intent_accuracy"]
                rejects = 100 * np.mean([not answer["in_scope"] for answer in answers])
                figures = report["intent_accuracy"], taught, report["intent_calibration_error"], report["in_scope"]
                rows.append([corpus, examples, *figures, rejects])
    header = ["Corpus", "", "Accuracy", "With unlabelled", "Calibration error", "Keeps", "Rejects"]
    table("An embedder: intents", header, rows)


def compared(task, train, test, measure, embedder):
    without, embedded = (task(embedder=given).fit(train).evaluate(test)[measure] for given in (None, embedder))
    return f"{embedded - without:+.2f}", embedded


def structures(data, scratch):
    corpora = {"mit-movie": [crfsuite.read(data / f"mit-movie/{part}.txt.gz") for part in ("train", "test")]}
    corpora["snips"] = [query_columns(data / "snips" / part) for part in ("train", "test")]
    rows, embedder = [], Embedder.named(NAME)
    for name, (train, test) in corpora.items():
        with embedder.remembering():
            parts = [*(random.Random(0).sample(train, size) for size in (100, 400)), train]
            *few, whole = (compared(plait.tasks.Tagger, part, test, "f1", embedder) for part in parts)
            rows.append([name, *(f"{gain}, to {f1:.1f}" for gain, f1 in few), *whole])
    wnut = data / "wnut17/wnut17train.conll.gz", data / "wnut17/emerging.test.annotated.gz"
    rows.append(["wnut17", "", "", *compared(plait.tasks.EntityRecognizer, *wnut, "f1", embedder)])
    ewt = (data / f"ud-en-ewt/en_ewt-ud-{part}.conllu.gz" for part in ("train", "test"))
    rows.append(["EWT", "", "", *compared(plait.tasks.Pipeline, *ewt, "las", embedder)])
    header = ["Corpus", "100 sentences", "400 sentences", "All", "All, with it"]
    table("An embedder: slots, entities and trees", header, rows)


def query_times(model, texts):
    """Of plait, and of tokenizing and running the embedder's own file. No text comes twice in a row."""
    import onnxruntime
    import tokenizers

    files, options = Files.named(NAME), onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session, tokenizer = (
        onnxruntime.InferenceSession(files.model, options),
        tokenizers.Tokenizer.from_file(str(files.tokenizer)),
    )
    tokenizer.no_padding()

    def alone(text):
        ids = np.array([tokenizer.encode(text).ids])
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        return session.run(None, inputs)[0].mean(axis=1)

    runs = (lambda: [model.predict([text]) for text in texts], lambda: list(map(alone, texts)))
    return [1_000 * seconds / len(texts) for seconds in harness.best_times(*runs, rounds=5)]


def costs(data, scratch):
    train, path = data / "clinc150/train-5.jsonl.gz", scratch / "model.plait"
    texts = [record["text"] for record in records(data / "clinc150/test.jsonl.gz")][::45]
    seconds = min(harness.plait("train", "intent", train, "-o", path, "--embedder", NAME).seconds for _ in range(2))
    python = os.environ.get("SETFIT_PYTHON", sys.executable)
    setfit = json.loads(
        harness.run(python, harness.HERE / "peers/setfit_intents.py", train, SETFIT_STEPS).output.splitlines()[-1]
    )
    theirs = setfit["seconds"] * setfit["of"] / setfit["steps"]
    (scratch / "queries.txt").write_text("\n".join(texts), "utf-8")
    peak, (ours, alone) = (
        harness.plait("predict", path, scratch / "queries.txt").megabytes,
        query_times(plait.load(path), texts),
    )
    header = ["", "Training (s)", "SetFit over plait", "A query (ms)", "Over the embedder's", "File (MB)", "Peak (MB)"]
    row = [
        "clinc150, 5",
        seconds,
        f"{theirs / seconds:.0f}×",
        ours,
        f"{ours / alone:.2f}×",
        path.stat().st_size / 1e6,
        round(peak),
    ]
    table("An embedder: time and size", header, [row])


if __name__ == "__main__":
    harness.main(intents, structures, costs)
