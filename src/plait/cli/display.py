"""What the commands show. Results go to standard output, and progress to standard error."""

import json
import logging
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from rich import box
from rich.console import Console
from rich.progress import BarColumn, TextColumn, TimeElapsedColumn
from rich.progress import Progress as Bar
from rich.table import Column, Table

from plait.display.showing import printable
from plait.learning.settings import Progress

_ACRONYMS = {"f1", "uas", "las", "aer", "upos", "xpos"}
_WIDEST_MATRIX, _MOST_REASONS = 20, 6


def console(stderr: bool = False) -> Console:
    """Labels and file names are the user's text, so nothing in them is read as markup."""
    # In a file or a pipe, a wrapped label could not be searched for.
    width = None if (sys.stderr if stderr else sys.stdout).isatty() else 10_000
    return Console(stderr=stderr, width=width, markup=False, emoji=False, highlight=False)


def note(text: str) -> None:
    print(printable(text), file=sys.stderr)


class NoteHandler(logging.Handler):
    """It looks for standard error each time, because a progress bar stands in for that while it shows."""

    def emit(self, record: logging.LogRecord) -> None:
        note(f"plait: {record.getMessage()}")


def log_as_notes() -> None:
    logging.getLogger("plait").setLevel(logging.INFO)
    logging.getLogger("plait").handlers = [NoteHandler()]


@contextmanager
def progress_bar() -> Iterator[Callable[[Progress], None]]:
    """A bar on a terminal, and a line for each finished epoch everywhere."""
    errors = console(stderr=True)
    columns = (TextColumn("{task.description}"), BarColumn(), TimeElapsedColumn())
    with Bar(*columns, console=errors, transient=True, disable=not errors.is_terminal) as bar:
        task = bar.add_task("preparing", total=None)

        def show(progress: Progress) -> None:
            bar.update(task, description=progress.stage, completed=progress.epoch, total=progress.epochs)
            if progress.ends_epoch:
                dev = "" if progress.dev_score is None else f"  dev {progress.dev_score:.2f}"
                errors.print(f"{progress.stage} {progress.epoch:.0f}/{progress.epochs}  loss {progress.loss:.4f}{dev}")

        yield show


def show_json(document: Any) -> None:
    print(json.dumps(document, indent=2))


def _heading(key: str) -> str:
    return key.upper() if key in _ACRONYMS else key.replace("_", " ")


def _number(value: Any) -> str:
    return f"{value:.2f}" if isinstance(value, float) else f"{value:,}"


def show_report(report: Mapping[str, Any], title: str = "") -> None:
    """Its parts, its table by label, and last, where the eye lands, its overall figures."""
    for key, value in report.items():
        if key == "errors":
            _show_mistakes(value)
        elif key == "labels" and value:
            columns = [Column(_heading(name), justify="right", no_wrap=True) for name in next(iter(value.values()))]
            table = Table(Column(printable(title) or "label", overflow="fold"), *columns, box=box.SIMPLE_HEAD)
            for label, figures in value.items():
                table.add_row(printable(label), *map(_number, figures.values()))
            console().print(table)
        elif key.endswith("confusion"):
            _show_confusion(value)
        elif key == "targets":
            for name, part in value.items():
                show_report(part, name)
        elif isinstance(value, Mapping) and value:
            show_report(value, _heading(key))
    figures = [f"{_heading(key)} {_number(value)}" for key, value in report.items() if isinstance(value, int | float)]
    print(printable(f"{title}: " if title else "") + "  ".join(figures))


def _show_mistakes(mistakes: Sequence[Mapping[str, Any]]) -> None:
    for mistake in mistakes:
        labels = ", ".join(f"{side} {mistake[side]}" for side in ("gold", "predicted") if mistake[side] is not None)
        print(printable(f"{mistake['place']}: {mistake['kind']}: {labels}"))
        print("    " + printable(" ".join(f"{mistake['before']}[{mistake['text']}]{mistake['after']}".split())))


def _show_confusion(matrix: Mapping[str, Mapping[str, int]]) -> None:
    labels = sorted({*matrix, *(label for row in matrix.values() for label in row)})
    if len(labels) > _WIDEST_MATRIX:
        table = Table("gold", "predicted", Column("count", justify="right"), box=box.SIMPLE_HEAD)
        cells = [(gold, other, count) for gold, row in matrix.items() for other, count in row.items() if other != gold]
        for gold, other, count in sorted(cells, key=lambda cell: -cell[2])[: 2 * _WIDEST_MATRIX]:
            table.add_row(printable(gold), printable(other), _number(count))
    else:
        numbers = [Column(str(number), justify="right", no_wrap=True) for number in range(1, len(labels) + 1)]
        table = Table(Column("gold \\ predicted", no_wrap=True), *numbers, box=box.SIMPLE_HEAD, padding=0)
        for number, gold in enumerate(labels, 1):
            table.add_row(
                f"{number:>2} {printable(gold)}", *(str(matrix.get(gold, {}).get(other, "·")) for other in labels)
            )
    # A terminal that is too narrow would have digits cut off.
    Console(width=10_000, markup=False, emoji=False, highlight=False).print(table)


def _weighted(pairs: Sequence[Sequence[Any]], indent: str) -> None:
    for name, weight in pairs:
        print(f"{indent}{weight:7.2f}  {printable(name)}")


def show_description(description: Mapping[str, Any], indent: str = "") -> None:
    for key, value in description.items():
        if isinstance(value, Mapping):
            print(f"{indent}{printable(key)}:")
            show_description(value, indent + "  ")
        elif isinstance(value, list) and value and isinstance(value[0], list):
            print(f"{indent}{printable(key)}:")
            _weighted(value, indent)
        else:
            text = ", ".join(map(str, value)) if isinstance(value, list) else str(value)
            print(f"{indent}{printable(key)}: {printable(text)}")


def show_explanation(explanations: Sequence[Mapping[str, Any]]) -> None:
    for why in explanations:
        subject = f"{why['word']} ({why['target']})" if "target" in why else why["word"]
        rival = f"{why['rival']} {why['rival_probability']:.2f}"
        print(printable(f"{subject}: {why['label']} {why['probability']:.2f}, rather than {rival}"))
        _weighted(why["reasons"][:_MOST_REASONS], "")
        if rest := why["reasons"][_MOST_REASONS:]:
            _weighted([(f"{len(rest)} more", sum(gap for _, gap in rest))], "")
