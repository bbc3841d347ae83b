"""Measuring and reporting. Import this first: it holds every library to one thread."""

import argparse
import json
import os
import platform
import re
import resource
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


def run(*command, most_bytes=None, status_wanted=0):
    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (most_bytes, most_bytes))

    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        process = subprocess.Popen(list(map(str, command)), stdout=output, stderr=errors, preexec_fn=most_bytes and cap)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = status
        output.seek(0)
        errors.seek(0)
        if os.waitstatus_to_exitcode(status) != status_wanted:
            sys.exit(f"{' '.join(map(str, command))} failed:\n{errors.read()}")
        return Run(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, output.read(), errors.read())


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


def processor():
    text = Path("/proc/cpuinfo").read_text() if Path("/proc/cpuinfo").exists() else ""
    name = re.search(r"model name\s*: (.*)", text)
    vectors = [label for flag, label in [("avx512f", "AVX-512"), ("avx2", "AVX2")] if flag in text]
    return " with ".join([name[1] if name else platform.machine(), *vectors[:1]])


def table(title, header, rows, threads="1 thread"):
    print(f"\n### {title}\n")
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
