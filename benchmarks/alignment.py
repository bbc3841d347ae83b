"""The aligners, with default settings. They see the text of every split, and only the links of `dev`."""

import harness  # isort: skip
import gzip
import sys
from pathlib import Path

import numpy as np
from harness import evaluate, table
from peers import eflomal

import plait
from plait.data.files import read_lines
from plait.data.parallel.links import links_in
from plait.metrics.links import LinkMetric

LANGUAGES = ("es", "hu", "ru", "hansards")


def files(data, name, scratch):
    """The dev and test gold, and a bitext that begins with the test pairs."""
    folder = data / ("hansards" if name == "hansards" else f"xl-wa/{name}")
    dev, test = folder / "dev.tsv.gz", folder / "test.tsv.gz"
    gold = (dev,) if name == "hansards" else (test, dev, folder / "train.tsv.gz")
    pairs = [(pair.source.text, pair.target.text) for path in gold for pair in plait.read(path, "bitext")]
    if name == "hansards":
        pairs[:0] = zip(*(read_lines(folder / f"test447_train25000.{side}.gz") for side in "ef"))
    lines = (f"{source} ||| {target}\n".lower() for source, target in pairs)
    (scratch / name).write_text("".join(lines), "utf-8")
    return dev, test, scratch / name


def error_rate(lines, test):
    return LinkMetric().over(zip(plait.read(test, "bitext"), map(links_in, lines)))["aer"]


def without_gold(data, scratch):
    rows = []
    # Fills Numba's cache, so that the timed runs do not compile.
    harness.plait("align", data / "xl-wa/es/dev.tsv.gz")
    for name in LANGUAGES:
        _, test, text = files(data, name, scratch)
        ours, outputs = harness.plait("align", text), [scratch / f"{name}.{each}" for each in ("forward", "reverse")]
        program = Path(sys.executable).with_name("eflomal-align")
        theirs = harness.run(program, "-i", text, "-f", outputs[0], "-r", outputs[1])
        peer = min(error_rate(lines, test) for lines in eflomal.symmetrised(*outputs))
        rows.append([name, error_rate(ours.output.splitlines(), test), peer, ours.seconds, theirs.seconds])
    table("Word alignment", ["", "AER", "eflomal's AER", "Time (s)", "eflomal's time (s)"], rows)


def with_gold(data, scratch):
    rows = {structure: [structure] for structure in ("independent", "matching", "fertility", "itg")}
    for name in LANGUAGES:
        dev, test, text = files(data, name, scratch)
        for structure, row in rows.items():
            harness.plait("train", "aligner", dev, "--text", text, "--structure", structure, "-o", scratch / "model")
            row.append(evaluate(scratch / "model", test)["aer"])
    table("With gold: AER", ["Structure", *LANGUAGES], rows.values())


def scaling(data, scratch):
    lines, rows = files(data, "hansards", scratch)[2].read_text("utf-8").splitlines(keepends=True), []
    for name, chosen in [
        ("distinct", lines[:2500]),
        ("distinct", lines[:25000]),
        ("2,500 repeated", lines[:2500] * 10),
    ]:
        with gzip.open(scratch / "text.gz", "wt", encoding="utf-8") as file:
            file.writelines(chosen)
        run = harness.plait("align", scratch / "text.gz", "-o", scratch / "links")
        rows.append([f"{len(chosen):,}, {name}", run.seconds, round(run.megabytes)])
    table("Ten times the bitext", ["Hansards pairs", "Time (s)", "Peak (MB)"], rows)


def exact_matching(weights):
    """Each link's marginal, from sums over the sets of columns that the rows have taken."""

    def total(grid):
        by_set = np.eye(1, 2 ** grid.shape[2]).repeat(len(grid), axis=0)
        for row in grid.transpose(1, 2, 0):
            before = by_set.copy()
            for column, weight in enumerate(row):
                free = np.flatnonzero(~np.arange(by_set.shape[1]) >> column & 1)
                by_set[:, free + 2**column] += weight[:, None] * before[:, free]
        return by_set.sum(axis=1)

    rest = [total(np.delete(np.delete(weights, i, 1), k, 2)) for i, k in np.ndindex(weights.shape[1:])]
    return weights * np.transpose(rest).reshape(weights.shape) / total(weights)[:, None, None]


def approximation(data, scratch):
    rng, rows, deviations = np.random.default_rng(0), [], (1, 3)
    for size in range(2, 7):
        rows.append([f"{size} × {size}"])
        for deviation in deviations:
            links = plait.Booleans(deviation * rng.normal(size=(500, size, size)))
            graph = plait.FactorGraph(plait.AtMostOne(links, axis=1), plait.AtMostOne(links, axis=2))
            error = np.abs(plait.belief_propagation(graph).marginals(links) - exact_matching(np.exp(links.scores)))
            rows[-1] += [f"{error.mean():.4f}", f"{error.max(axis=(1, 2)).mean():.4f}"]
    header = [f"{kind}, deviation {each}" for each in deviations for kind in ("Mean", "Worst link")]
    table("BP against exact matching marginals: absolute error", ["Size", *header], rows)


if __name__ == "__main__":
    harness.main(without_gold, with_gold, scaling, approximation)
