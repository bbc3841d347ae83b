"""Default settings with and without the constraints that training finds, averaged over draws of the training texts."""

import harness  # isort: skip
import random
from statistics import mean

from harness import best_times, table

import plait
from plait.tasks import EntityRecognizer, IntentModel

RUNS = [("addresses", 50, 3), ("addresses", 300, 2), ("cora", 50, 3), ("cora", 300, 1), ("snips", 1000, 1)]


def one_by_one(model, docs):
    return lambda: [model.predict([doc.text]) for doc in docs[:100]]


def found_constraints(data, scratch):
    rows = []
    for corpus, size, draws in RUNS:
        task, ending = (IntentModel, "") if corpus == "snips" else (EntityRecognizer, ".jsonl.gz")
        train, test = (list(plait.read(data / corpus / f"{part}{ending}")) for part in ("train", "test"))
        reports = []
        for seed in range(draws):
            models = [task(constraints=on).fit(random.Random(seed).sample(train, size)) for on in (False, True)]
            reports.append([model.evaluate(test) for model in models])
        whole = "joint_accuracy" if task is IntentModel else "record_accuracy"
        f1, right, error = (
            [mean(pair[side][name] for pair in reports) for side in (0, 1)]
            for name in ("f1", whole, "span_calibration_error")
        )
        plain, constrained = best_times(*(one_by_one(model, test) for model in models), rounds=3)
        changes = (f"{before:.1f} → {after:.1f}" for before, after in (f1, right, error))
        rows.append([corpus, size, 100 * (f1[1] - f1[0]) / (100 - f1[0]), *changes, constrained / plain])
    header = ["Corpus", "", "Fewer errors (%)", "F1", "Wholly right", "Calibration error", "Time of one text"]
    table("Constraints", header, rows)


def elsewhere(data, scratch):
    """On the dev data of other corpora, where they should do no harm, from at most 400 training texts."""
    corpora = dict.fromkeys(("atis", "top-navigation"), (IntentModel, "train", "dev"))
    corpora["mit-movie"] = EntityRecognizer, "train.txt.gz", "dev.txt.gz"
    corpora["wnut17"] = EntityRecognizer, "wnut17train.conll.gz", "emerging.dev.conll.gz"
    rows = []
    for name, (task, train, dev) in corpora.items():
        docs = list(plait.read(data / name / train))
        sample = random.Random(0).sample(docs, min(400, len(docs)))
        before, after = (task(constraints=on).fit(sample).evaluate(data / name / dev)["f1"] for on in (False, True))
        rows.append([name, before, after, f"{after - before:+.2f}"])
    table("Constraints elsewhere: F1", ["Corpus", "Without", "With", "Change"], rows)


if __name__ == "__main__":
    harness.main(found_constraints, elsewhere)
