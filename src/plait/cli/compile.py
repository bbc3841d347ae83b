"""`plait compile`: Numba compiles a kernel when it is first called, so this calls them all, on a few sentences."""

import json
import warnings
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any

from typer import Argument

import plait
from plait.cli import options
from plait.cli.display import note
from plait.errors import InputError

# Form, tag, span tag and head. The sentences come in several lengths, as a real batch has them.
_WORDS = [("The", "DET", "O", 2), ("dog", "NOUN", "O", 3), ("saw", "VERB", "O", 0), ("Ada", "PROPN", "B-PER", 3)]
_SENTENCES = [_WORDS, _WORDS[:3], [*_WORDS, ("Lovelace", "PROPN", "I-PER", 4), (".", "PUNCT", "O", 3)]] * 2
_CHOICES: list[dict[str, Any]] = [{"probabilities": True}, {"n_best": 2}, {"keep": True}, {"as_json": True}]
_CHOICES += [{"forecast": 1}, *({"decode": method} for method in ("map", "dual", "matching"))]
_VARIANTS: list[tuple[Any, ...]] = [
    ("tagger", {"targets": [2, 3], "optimizer": "lbfgs", "epochs": 2}),
    ("parser", {"projective": False}),
    ("entities", {"nested": True}),
    *((task, {"rules": {"PER": {"at_most": 1}}}) for task in ("entities", "intent")),
    ("aligner", {}, "fit_text"),
]
# Scores this sharp leave the fast paths, for the safe ones that a rare input needs.
_SHARP = 1e3


def compile_kernels(
    model: Annotated[
        str | None, Argument(metavar="[MODEL]", help="Only what predicting with this needs.", show_default=False)
    ] = None,
    features: options.Features = None,
) -> None:
    """Compile the kernels now and keep them, as for a container image. For all tasks it takes a minute or two."""
    from plait.kernels.compiler.ahead import compile_ahead

    if model is not None:
        with warnings.catch_warnings(action="ignore"):
            warm_up(loaded := options.load(model, features), _CHOICES)
        return note(f"compiled for the task {loaded.task}")
    jobs: list[Any] = [*((task,) for task in plait.tasks._CLASSES), *_VARIANTS]
    # The other cores start from the far end.
    for job in reversed(jobs):
        compile_ahead((compile_task, *job))
    for job in jobs:
        compile_task(*job)
        note(f"compiled for the task {job[0]}")


def _sample(task: str, folder: Path, width: int = 2) -> Path:
    """Data that a model of this task can train on, or predict."""

    def record(rows: list[Any]) -> str:
        return json.dumps({"tokens": [r[0] for r in rows], "tags": [r[2] for r in rows], "intent": str(len(rows))})

    def tree(rows: list[Any]) -> str:
        leaves = [f"({tag} {form})" for form, tag, *_ in rows]
        return f"(S (NP {' '.join(leaves[:2])}) (VP {' '.join(leaves[2:])}))"

    def treebank(rows: list[Any]) -> str:
        fields = (
            [n, r[0], r[0].lower(), r[1], r[1], "Foreign=Yes", r[3], "dep" if r[3] else "root"]
            for n, r in enumerate(rows, 1)
        )
        return "".join("\t".join(map(str, row)) + "\t_\t_\n" for row in fields)

    def pair(side: str, rows: list[Any]) -> str:
        return "\t".join([side, side, " ".join(f"{n}-{n}" for n in range(len(rows)))])

    kinds: list[tuple[str, str, Any]] = [
        (
            "tagger product-tagger hmm",
            "txt",
            lambda rows: "".join("\t".join([r[0]] * width + [r[2]]) + "\n" for r in rows),
        ),
        ("intent entities", "jsonl", record),
        ("parser pipeline bilingual", "conllu", treebank),
        ("constituency", "ptb", tree),
        ("aligner", "tsv", lambda rows: pair(" ".join(r[0] for r in rows), rows)),
        ("joint", "tsv", lambda rows: pair(tree(rows), rows)),
        (task, "csv", lambda rows: ",".join(str(len(rows) ** 0.5 * n) for n in range(1, width + 1))),
    ]
    _, extension, text = next(kind for kind in kinds if task in kind[0].split())
    (path := folder / f"sample.{extension}").write_text("".join(text(rows) + "\n" for rows in _SENTENCES), "utf-8")
    return path


def compile_task(task: str, settings: dict[str, Any] | None = None, method: str = "fit") -> None:
    """Train and predict on a sample."""
    with TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        sample, model = _sample(task, Path(folder)), plait.tasks.class_of(task)(**settings or {})
        getattr(model, method)(sample, **({"target_text": sample} if task == "bilingual" else {}))
        warm_up(model, _CHOICES)


def warm_up(model: Any, choices: list[dict[str, Any]]) -> None:
    """Compile or load what a model needs to predict, plainly and with each of these sets of options."""
    with TemporaryDirectory() as folder:
        _predict(model, Path(folder), choices)


def _predict(model: Any, folder: Path, choices: list[dict[str, Any]]) -> None:
    import numpy as np

    from plait.data.measurements.numbers import Reading
    from plait.graph.variables import Kind

    if hasattr(model, "reading_"):
        model.columns_, model.series, model.reading_, width = None, None, Reading(), model.n_features_in_
    else:
        width = model.columns.width - 1 if hasattr(model, "columns") else 1
    is_treebank = getattr(getattr(model, "columns", None), "is_conllu", False)
    sample = _sample("parser" if is_treebank else model.task, folder, width)
    more = {"target_text": sample} if model.task == "bilingual" else {}
    model.predict_file(sample, folder / "output", **more)
    if model.task == "pipeline":
        model("The dog saw Ada. It ran.")
    for choice in choices:
        if choice.keys() <= set(options.options_of(model, "predict_file")):
            # Not every model takes every choice, nor knows the sample's labels.
            with suppress(InputError):
                model.predict_file(sample, folder / "output", **more, **choice)
    graph = model.graph(["The dog saw Ada"] if model.task == "intent" else sample, **more)
    if all(block.kind is Kind.DISCRETE for block in graph.blocks):
        noise = graph.unary.like(
            graph.unary.flat + _SHARP * np.random.default_rng(0).normal(size=len(graph.unary.flat))
        )
        q = plait.belief_propagation(sharp := graph._with(graph.factors, noise), 3)
        for structure in sharp.structures:
            alone = structure._under(noise.get(structure.all_variables))
            alone.solution, q.decode(structure), q.log_partition
            if isinstance(alone, plait.Chain):
                _ = alone.argmax
            alone.solve(alone.state_scores, np.ones(len(alone.row_items)), "log_marginals")
