"""`plait demo`."""

from importlib.resources import as_file, files
from typing import Annotated

from rich.text import Text
from typer import Argument

import plait
from plait.cli.compile import compile_task
from plait.cli.display import console, note
from plait.display.showing import printable

_UNSEEN = [
    "How to go from Santa Barbara to Los Angeles?",
    "Noodle house near Santa Barbara",
    "How long does it take to bike to Golden Gate Park?",
    "Is there much traffic on Highway 17 tonight?",
    "How far is Sacramento from Lake Tahoe?",
]


def demo(
    queries: Annotated[list[str] | None, Argument(help="Your own queries, in place of the built-in ones.")] = None,
) -> None:
    """Train the intent model on bundled map queries, then parse queries that it has not seen."""
    from plait.kernels.compiler.ahead import compile_ahead
    from plait.tasks.base import drills

    compile_ahead((drills.chain_sums,), (drills.chain_cases,), (compile_task, "tagger"))
    # Its kernels are needed last. Compiling them first gives the other process time to finish its own.
    drills.best_chains()
    note("Training on the bundled, model-labelled map queries.")
    with as_file(files("plait.cli") / "map_queries.jsonl") as path:
        # The kernels of constraints would lengthen a first run.
        model = plait.tasks.IntentModel(epochs=12, constraints=False).fit(path)
    out = console()
    for parsed in model.predict(queries or _UNSEEN):
        out.print(Text(f"\n{printable(parsed['text'])}", style="bold"))
        rows = [("intent", parsed["intent"], parsed["intent_probability"])]
        rows += [(slot["type"], slot["text"], slot["probability"]) for slot in parsed["slots"]]
        for name, value, probability in rows:
            out.print(Text.assemble((f"  {name:<13}", "cyan"), f"{printable(value):<24} {probability:.2f}"))
