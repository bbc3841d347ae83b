"""Queries and training beside the last release, `predict_single` beside python-crfsuite, and two threads beside one.

The release is the checkout in the environment variable PLAIT_RELEASE, or else `git archive` makes one.
"""

import harness  # isort: skip
import gc
import gzip
import json
import os
import pickle
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

RELEASE = "2d77738"
TASKS = {
    "tagger, CoNLL-2000": ("Tagger", "conll2000/train.txt.gz", "conll2000/test.txt.gz"),
    "intent model, Snips": ("IntentModel", "snips/train", "snips/test"),
    "parser, UD Hungarian": (
        "Parser",
        *(f"ud-hu-szeged/hu_szeged-ud-{part}.conllu.gz" for part in ("train", "test")),
    ),
}


def trained(data, name, clock=time.process_time):
    """A default model and its seconds, once a short run has loaded the kernels."""
    from plait import tasks

    task, train, test = TASKS[name]
    getattr(tasks, task)(epochs=1).fit(data / test)
    gc.collect()
    start, model = clock(), getattr(tasks, task)().fit(data / train)
    return model, clock() - start


def queries_of(data):
    return gzip.decompress((data / "snips/test/seq.in.gz").read_bytes()).decode().splitlines()


def serve_timings(data):
    """In a process for one checkout: do the work that each line of input names, and print its CPU seconds or MB."""
    models, queries = {}, queries_of(data)
    for work in map(str.strip, sys.stdin):
        if work in TASKS:
            models[work], figure = trained(data, work)
        elif work == "file":
            with tempfile.TemporaryDirectory() as folder:
                models["intent model, Snips"].save(path := Path(folder) / "model")
                figure = path.stat().st_size / 1e6
        else:
            batches, start = [[query] for query in queries[:200]] if work == "alone" else [queries], time.process_time()
            count = sum(len(models["intent model, Snips"].predict(batch)) for batch in batches)
            figure = (time.process_time() - start) / count
        print(json.dumps(figure), flush=True)


def release_source(scratch):
    if "PLAIT_RELEASE" in os.environ:
        return Path(os.environ["PLAIT_RELEASE"]) / "src"
    archive = subprocess.check_output(["git", "archive", RELEASE, "src"], cwd=harness.HERE.parent)
    subprocess.run(["tar", "x", "-C", scratch], input=archive, check=True)
    return scratch / "src"


def against_release(data, scratch):
    """The two checkouts take turns, so that a slow spell of the machine hits both alike."""

    def start(source):
        paths = os.pathsep.join([str(source), *filter(None, [os.environ.get("PYTHONPATH")])])
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        return subprocess.Popen(
            [sys.executable, __file__, "--worker", data], env=os.environ | {"PYTHONPATH": paths}, **pipes
        )

    def ask(worker, work):
        print(work, file=worker.stdin, flush=True)
        return json.loads(worker.stdout.readline())

    def best(work, rounds):
        return map(min, zip(*([ask(worker, work) for worker in (ours, theirs)] for _ in range(rounds))))

    with start(harness.HERE.parent / "src") as ours, start(release_source(scratch)) as theirs:
        training = [(f"Training the {name} (s)", *best(name, 3)) for name in TASKS]
        names = {"alone": "One Snips query (ms)", "bulk": "Snips queries in bulk (ms each)"}
        queries = [(name, *(1e3 * seconds for seconds in best(work, 9))) for work, name in names.items()]
        return [*queries, *training, ("The Snips model's file (MB)", *best("file", 1))]


def against_crfsuite(data):
    import sklearn_crfsuite
    from peers import crfsuite

    import plait

    train, test = (crfsuite.read(data / f"conll2000/{part}.txt.gz") for part in ("train", "test"))
    feature_sets = {
        "the usual features": lambda rows: [
            dict(name.partition("=")[::2] for name in word) for word in crfsuite.features(rows)
        ],
        "8 words of 3 features": lambda rows: [{"word": row[0], "end": row[0][-3:], "tag": row[1]} for row in rows[:8]],
    }
    for name, features in feature_sets.items():
        X, inputs = list(map(features, train[:1000])), list(map(features, test[:200]))
        y = [[row[-1] for row in rows[: len(words)]] for rows, words in zip(train, X)]
        models = (kind(max_iterations=15).fit(X, y) for kind in (plait.CRF, sklearn_crfsuite.CRF))
        seconds = harness.best_times(*(lambda m=model, X=inputs: list(map(m.predict_single, X)) for model in models))
        yield f"predict_single, {name} (µs)", *(1e6 * total / len(inputs) for total in seconds)


def speed(data, scratch):
    rows = [[*row, f"{row[2] / row[1]:.2f}×"] for row in [*against_release(data, scratch), *against_crfsuite(data)]]
    harness.table("Queries and training", ["", "plait", f"{RELEASE}, or python-crfsuite", "Ratio"], rows)


def two_threads(data, scratch):
    """By the clock on the wall, so it needs two idle cores."""
    import plait

    rows = []
    for name, (_, train, _) in TASKS.items():
        inputs = queries_of(data) * 10 if "Snips" in name else data / train
        training, predicting, results = {}, {}, {}
        for count in (1, 2):
            plait.set_threads(count)
            model, training[count] = trained(data, name, time.perf_counter)
            for _ in range(2):
                start, answers = time.perf_counter(), model.predict(inputs)
                predicting[count] = time.perf_counter() - start
            results[count] = pickle.dumps(model._saved()), answers
        assert results[1] == results[2], f"{name}: the number of threads changed the result"
        rows.append([f"The {name}", *(f"{seconds[1] / seconds[2]:.2f}×" for seconds in (training, predicting))])
    plait.set_threads(1)
    harness.table("A second thread", ["", "Default training", "Prediction"], rows, "1 and 2 threads")


if __name__ == "__main__":
    # As the command line has it.
    gc.set_threshold(200_000)
    warnings.simplefilter("ignore")
    if sys.argv[1:2] == ["--worker"]:
        serve_timings(Path(sys.argv[2]))
    else:
        harness.main(speed, two_threads)
