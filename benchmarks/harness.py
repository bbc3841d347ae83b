"""Measuring and reporting. Import this first: it holds every library to one thread."""

import argparse
import json
import os
import platform
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS"):
    os.environ[name] = "1"

HERE = Path(__file__).parent
running = []


class Run(NamedTuple):
    seconds: float  # CPU time of the whole process and its children, start-up included
    megabytes: float
    output: str
    errors: str


# A process inherits the peak memory of the one that starts it, so a small one stands between.
LAUNCHER = """
import os, resource, sys
report, most_bytes, most_seconds, *command = sys.argv[1:]
for kind, cap in ((resource.RLIMIT_AS, int(most_bytes)), (resource.RLIMIT_CPU, int(most_seconds))):
    if cap:
        resource.setrlimit(kind, (cap, cap))
_, status, usage = os.wait4(os.posix_spawn(command[0], command, os.environ), 0)
with open(report, "w") as file:
    print(os.waitstatus_to_exitcode(status), usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, file=file)
"""


def run(*command, most_bytes=0, most_seconds=0, status_wanted=0):
    with tempfile.NamedTemporaryFile("r") as report:
        arguments = [sys.executable, "-c", LAUNCHER, report.name, *map(str, (most_bytes, most_seconds, *command))]
        done = subprocess.run(arguments, capture_output=True, encoding="utf-8", check=True)
        status, seconds, megabytes = map(float, report.read().split())
    if status != status_wanted:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stderr}")
    return Run(seconds, megabytes, done.stdout, done.stderr)


def plait(*arguments, **how):
    return run(sys.executable, "-m", "plait", *arguments, **how)


def peer(script, *arguments):
    return run(sys.executable, HERE / "peers" / script, *arguments)


def evaluate(model, gold, *flags):
    return json.loads(plait("evaluate", model, gold, "--json", *flags).output)


def best_times(*functions, rounds=7, seconds=0.15):
    """Each function's CPU seconds a call. They take turns, so that a slow spell of the machine hits all alike."""
    best = [float("inf")] * len(functions)
    for function in functions:
        function()
    for _ in range(rounds):
        for index, function in enumerate(functions):
            calls, start = 0, time.process_time()
            while (spent := time.process_time() - start) < seconds:
                function()
                calls += 1
            best[index] = min(best[index], spent / calls)
    return best


def resampled(size):
    """(2001, size): a weight for each test example. Row 0 is the test set itself, and the rest its bootstrap."""
    import numpy as np

    return np.vstack([np.ones(size), np.random.default_rng(size).multinomial(size, np.full(size, 1 / size), 2_000)])


def with_interval(draws):
    low, high = (sorted(draws[1:])[round(share * (len(draws) - 2))] for share in (0.025, 0.975))
    return f"{draws[0]:+.2f} ({low:+.2f} to {high:+.2f})"


def processor():
    text = Path("/proc/cpuinfo").read_text() if Path("/proc/cpuinfo").exists() else ""
    name = re.search(r"model name\s*: (.*)", text)
    vectors = [label for flag, label in [("avx512f", "AVX-512"), ("avx2", "AVX2")] if flag in text]
    return " with ".join([name[1] if name else platform.machine(), *vectors[:1]])


def table(title, header, rows, threads="1 thread"):
    print(f"\n## {title}\n")
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in row) + " |")
    print(f"\n*`{Path(sys.argv[0]).name} --only {running[-1]}` on {processor()}, {threads}.*", flush=True)


def main(*parts):
    """Run the named parts, or all. Each takes the folder of corpora and a scratch folder."""
    by_name = {part.__name__: part for part in parts}
    parser = argparse.ArgumentParser(description=sys.modules["__main__"].__doc__)
    parser.add_argument("data", type=Path, help="the folder of corpora")
    parser.add_argument("--only", nargs="+", choices=by_name, default=by_name)
    arguments = parser.parse_args()
    for name in arguments.only:
        running.append(name)
        with tempfile.TemporaryDirectory() as scratch:
            by_name[name](arguments.data, Path(scratch))
