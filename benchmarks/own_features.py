"""plait.CRF beside sklearn-crfsuite, on the same dicts."""

import harness  # isort: skip
import time

import sklearn_crfsuite
from peers import crfsuite

import plait
from plait.data.spans import SCHEMES
from plait.metrics.tags import TagMetric


def as_dicts(sentences):
    X = [[dict(each.partition("=")[::2] for each in word) for word in crfsuite.features(rows)] for rows in sentences]
    return X, [[row[-1] for row in rows] for rows in sentences]


def corpora(data):
    yield "conll2000", *(as_dicts(crfsuite.read(data / f"conll2000/{part}.txt.gz")) for part in ("train", "test"))
    parts = [
        as_dicts(
            [
                [(word, "", tag) for word, tag in zip(each.forms, each.tags)]
                for each in plait.read(data / "snips" / part)
            ]
        )
        for part in ("train", "test")
    ]
    # Snips has no parts of speech.
    for word in (word for X, _ in parts for sentence in X for word in sentence):
        for key in [key for key in word if key.startswith("t")]:
            del word[key]
    yield "snips", *parts


def fitted(model, train, test):
    start = time.perf_counter()
    model.fit(*train)
    seconds, scorer = time.perf_counter() - start, TagMetric({"tags": SCHEMES["IOB2"]})
    for predicted, gold in zip(model.predict(test[0]), test[1]):
        scorer.add(plait.Doc(forms=gold, tags=gold), plait.Doc(forms=gold, tags=predicted))
    return seconds, scorer.report()["f1"]


def estimator(data, scratch):
    rows = []
    for corpus, train, test in corpora(data):
        for settings in ({"c2": 1.0}, {"c1": 0.1, "c2": 0.1, "max_iterations": 100}):
            ours, theirs = plait.CRF(**settings), sklearn_crfsuite.CRF(**settings)
            plait.CRF(**settings | {"max_iterations": 2}).fit(*test)
            (peer_seconds, peer_f1), (one, f1) = fitted(theirs, train, test), fitted(ours, train, test)
            plait.set_threads(2)
            two, _ = fitted(ours, train, test)
            plait.set_threads(1)
            name = ", ".join([corpus, *(f"{key}={value}" for key, value in settings.items())])
            objectives = f"{ours.objective_:.1f} / {theirs.training_log_.last_iteration['loss']:.1f}"
            times = f"{one:.1f} / {peer_seconds:.1f}", f"{peer_seconds / one:.1f}×", f"{one / two:.2f}×"
            rows.append([name, objectives, f"{f1:.2f} / {peer_f1:.2f}", *times])
    header = ["", "Objective", "F1", "fit (s)", "Ratio", "Two threads against one"]
    harness.table("plait.CRF / sklearn-crfsuite", header, rows, "1 and 2 threads")


if __name__ == "__main__":
    harness.main(estimator)
