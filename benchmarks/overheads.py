"""What surrounds the kernels: threads, the interpreter and start-up."""

import harness  # isort: skip
import gc
import os
import pickle
import sys
import time
import warnings
from contextlib import ExitStack
from functools import partial
from itertools import islice
from unittest.mock import patch

import numba
import numpy as np
from harness import table

import plait
from plait import tasks
from plait.data.files import read_lines

# As the command line has it.
gc.set_threshold(200_000)
warnings.simplefilter("ignore")
rng = np.random.default_rng(0)


def corpora(data):
    """For each task: its class, data to train on, and a smaller file of the same form."""
    hungarian, parallel = data / "ud-hu-szeged", data / "parallel-trees/en-fr"
    return {
        "tagger": (tasks.Tagger, data / "conll2000/train.txt.gz", data / "conll2000/test.txt.gz"),
        "hmm": (tasks.HMM, data / "conll2000/train.txt.gz", data / "conll2000/test.txt.gz"),
        "intent": (tasks.IntentModel, data / "snips/train", data / "snips/test"),
        "parser": (tasks.Parser, *(hungarian / f"hu_szeged-ud-{part}.conllu.gz" for part in ("train", "test"))),
        "aligner": (tasks.Aligner, data / "xl-wa/es/test.tsv.gz", data / "xl-wa/es/dev.tsv.gz"),
        "constituency": (tasks.ConstituencyParser, data / "gum-const/test.ptb.gz", data / "gum-const/test.ptb.gz"),
        "joint": (
            tasks.JointModel,
            *([row.split("\t") for row in islice(read_lines(parallel / "test.tsv.gz"), n)] for n in (40, 8)),
        ),
    }


def repeated(times, work):
    """One call is too short to time on the clock."""
    for _ in range(times):
        result = work()
    return result


def threads(data, scratch):
    (_, _, test), trees = corpora(data)["tagger"], corpora(data)["constituency"][1]
    treebank = corpora(data)["parser"][1]
    parser, bracketer = tasks.Parser(epochs=1).fit(treebank), tasks.ConstituencyParser(epochs=1).fit(trees)
    text = zip(*(read_lines(data / f"hansards/test447_train25000.{side}.gz") for side in "ef"))
    pairs = [(source.split(), target.split()) for source, target in islice(text, 6_000)]
    scores, transition, arcs = (rng.normal(size=shape) for shape in [(512, 50, 64), (64, 64), (256, 81, 81)])
    works = {
        "30 × Chain, B=512, T=50, K=64": lambda: repeated(30, lambda: plait.Chain(scores, transition).marginals),
        "10 × Eisner, B=256, n=80": lambda: repeated(10, lambda: plait.DependencyTree(arcs, projective=True).marginals),
        "Tagger, 30 L-BFGS iterations": lambda: tasks.Tagger(optimizer="lbfgs", epochs=30).fit(test)._saved(),
        "Aligner, EM on 6,000 pairs": lambda: tasks.Aligner().fit_text(pairs)._saved(),
        "Dependency parsing": lambda: parser.predict(treebank),
        "Constituency parsing": lambda: bracketer.predict(trees),
    }
    rows = []
    for name, work in works.items():
        best, results = {1: np.inf, 2: np.inf}, {}
        for count in (1, 2) * 3:
            plait.set_threads(count)
            start, result = time.perf_counter(), work()
            best[count], results[count] = min(best[count], time.perf_counter() - start), pickle.dumps(result)
        assert results[1] == results[2], f"{name}: the number of threads changed the result"
        rows.append([name, best[1], best[2], f"{best[1] / best[2]:.2f}×"])
    plait.set_threads(1)
    table("Two threads", ["", "One (s)", "Two (s)", "Ratio"], rows, "1 and 2 threads")


def cluster(data, scratch):
    """Each work is called once to warm the workers, and then with a function that it calls when its set-up is done."""
    from distributed import Client, LocalCluster

    (_, train, test), (_, treebank, trees) = corpora(data)["tagger"], corpora(data)["parser"]
    tagger, parser = tasks.Tagger(epochs=1).fit(test, calibrate=False), tasks.Parser(epochs=1).fit(trees)
    texts = {tagger: scratch / "words.txt", parser: scratch / "trees.conllu"}
    # Each file has about ten chunks. With two or three, one worker would wait for the other.
    for model, source, copies in [(tagger, train, 1), (parser, treebank, 10)]:
        texts[model].write_text("".join(line.rstrip("\n") + "\n" for line in read_lines(source)) * copies, "utf-8")

    def predict(model, small, is_warm_up, start):
        start()
        model.predict_file(small if is_warm_up else texts[model], scratch / "out")

    def fit(model, source, small, is_warm_up, start):
        def progress(state):
            if state.epoch == 1 and state.ends_epoch:
                start()

        model.set_params(optimizer="lbfgs", epochs=1 if is_warm_up else 4)
        model.fit(small if is_warm_up else source, progress=progress, calibrate=False)

    works = {
        "Tagging a file": partial(predict, tagger, test),
        "Parsing a file": partial(predict, parser, trees),
        "Tagger, 3 L-BFGS iterations": partial(fit, tasks.Tagger(), train, test),
    }
    where = {"host": "127.0.0.1", "dashboard_address": None, "memory_limit": 0}
    seconds, started = {name: [] for name in works}, []
    with LocalCluster(n_workers=2, threads_per_worker=1, **where) as workers, Client(workers) as client:

        def clocks():
            return np.array([time.perf_counter(), time.process_time(), sum(client.run(time.process_time).values())])

        plait.set_cluster(client)
        for work in works.values():
            work(True, list)
        for count in (2, 1):
            workers.scale(count)
            while len(client.nthreads()) > count:
                time.sleep(0.1)
            for name, work in works.items():
                work(False, lambda: started.append(clocks()))
                seconds[name].append(clocks() - started[-1])
        plait.set_cluster(None)
    rows = [[name, one[0], two[0], f"{one[0] / two[0]:.2f}×", *two[1:]] for name, (two, one) in seconds.items()]
    header = ["", "One (s)", "Two (s)", "Ratio", "Client and scheduler (CPU s)", "Two workers (CPU s)"]
    table("Two Dask workers", header, rows, "1 thread a worker")


def kernels():
    """(module, name, kernel) for each that has been imported."""
    modules = [module for name, module in sys.modules.items() if name.startswith("plait.")]
    return [
        (module, *each) for module in modules for each in vars(module).items() if numba.extending.is_jitted(each[1])
    ]


def python_share(data, scratch):
    rows, spent = [], [0.0]

    def timed(kernel):
        def call(*arguments):
            start, result = time.perf_counter(), kernel(*arguments)
            spent[0] += time.perf_counter() - start
            return result

        return call

    for task, (kind, train, _) in corpora(data).items():
        # No kernel can be compiled while the ones that it calls are wrapped, so a first pass meets them all.
        kind(epochs=1).fit(train)
        with ExitStack() as stack:
            for module, name, kernel in kernels():
                stack.enter_context(patch.object(module, name, timed(kernel)))
            spent[0], start = 0.0, time.perf_counter()
            kind().fit(train)
            total = time.perf_counter() - start
        rows.append([task, total, round(100 * spent[0] / total), round(100 - 100 * spent[0] / total)])
    table("Where training spends its time", ["", "Seconds", "Kernels (%)", "Python and NumPy (%)"], rows)


def start_up(data, scratch):
    harness.plait("train", "tagger", data / "conll2000/train.txt.gz", "-o", scratch / "model", "--epochs", 1)
    (scratch / "input").write_text("Dogs NNS\nbark VBP\n", "utf-8")
    runs = {
        "--help": lambda: harness.plait("--help"),
        "import numba": lambda: harness.run(sys.executable, "-c", "import numba"),
        "predict, one sentence": lambda: harness.plait("predict", scratch / "model", scratch / "input"),
    }
    rows = [[name, min(run().seconds for _ in range(7))] for name, run in runs.items()]
    table("Start-up", ["", "Seconds"], rows)


def waits(scratch, *command, again=5):
    """On the clock, with two cores: from an empty cache, and then the best of the later runs."""
    seconds = []
    with patch.dict(os.environ, NUMBA_CACHE_DIR=str(scratch / command[0]), NUMBA_NUM_THREADS="2"):
        for _ in range(1 + again):
            start = time.perf_counter()
            harness.plait(*command)
            seconds.append(time.perf_counter() - start)
    return seconds[0], min(seconds[1:])


def first_wait(data, scratch):
    (scratch / "input.txt").write_text("The old bridge wasn't built for trucks.\n", "utf-8")
    english = harness.HERE.parent / "models/en/plait_model_en/model.plait"
    rows = [
        ["predict en", *waits(scratch, "predict", english, scratch / "input.txt")],
        ["demo", *waits(scratch, "demo")],
    ]
    table("The first wait", ["", "First run (s)", "Later (s)"], rows, "2 threads")


def compiling(data, scratch):
    rows = [["compile", *waits(scratch, "compile", again=1)]]
    table("Compiling everything", ["", "First run (s)", "Later (s)"], rows, "2 threads")


if __name__ == "__main__":
    harness.main(threads, cluster, python_share, start_up, first_wait, compiling)
