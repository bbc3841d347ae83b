"""The HMM, with all labels, some, or none."""

import harness  # isort: skip
import itertools
import statistics

from harness import table
from tagging import hidden

import plait
from plait.tasks import HMM

TREEBANKS = {"English": "ud-en-ewt/en_ewt-ud-", "French": "ud-fr-sequoia/", "Hungarian": "ud-hu-szeged/hu_szeged-ud-"}


def read(path):
    return [list(zip(doc.forms, doc.column("upos"))) for doc in plait.read(path)]


def accuracies(train, test):
    def accuracy(model):
        assert all(b >= a - 1e-9 * abs(a) for a, b in itertools.pairwise(model.objectives)), "the objective fell"
        report = model.evaluate(test)
        return report.get("accuracy") or report["many_to_one"]

    labelled, others = train[:: len(train) // 200], [[word for word, _ in rows] for rows in train]
    yield "All labels", accuracy(HMM().fit(train))
    yield "50% of labels", accuracy(HMM().fit(hidden(train, 0.5), unknown="?"))
    yield "5% of labels", accuracy(HMM().fit(hidden(train, 0.95), unknown="?"))
    yield (
        "The same, by 30 iterations of EM",
        accuracy(HMM(estimator="em", epochs=30).fit(hidden(train, 0.95), unknown="?")),
    )
    yield "About 200 sentences", accuracy(HMM().fit(labelled))
    yield "The same, then all the raw words", accuracy(HMM().fit(labelled).fit_more(others))
    for name, estimator in [("No labels, 17 states", "auto"), ("The same, by VB", "vb")]:
        models = (HMM(states=17, estimator=estimator, seed=seed).fit(train) for seed in range(3))
        yield name, statistics.mean(map(accuracy, models))


def hmm(data, scratch):
    columns = [
        dict(accuracies(*(read(data / f"{prefix}{part}.conllu.gz") for part in ("train", "test"))))
        for prefix in TREEBANKS.values()
    ]
    rows = [[name, *(column[name] for column in columns)] for name in columns[0]]
    table("An HMM on UPOS", ["", *TREEBANKS], rows)


if __name__ == "__main__":
    harness.main(hmm)
