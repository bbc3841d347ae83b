"""The files of the UAI inference competitions: models, evidence and answers."""

import bisect
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import IO, NamedTuple

import numpy as np

from plait.data.files import PathLike, read_lines, source_name
from plait.errors import InputError

# Of all variables together. A table costs no more than its text, but a variable's states are only claimed.
MOST_STATES = 10_000_000
MOST_ARITY = 32


class UaiModel(NamedTuple):
    """A table has an axis for each variable of its scope. In a Bayesian network the last one is the child."""

    kind: str
    sizes: list[int]
    scopes: list[tuple[int, ...]]
    tables: list[np.ndarray]


class _Words:
    """Line breaks mean nothing in these files, and are counted only for messages."""

    def __init__(self, path: PathLike) -> None:
        self.name, self.words, self.line_ends, self.place = source_name(path), list[str](), list[int](), 0
        for line in read_lines(path):
            self.words += line.partition("#")[0].split()
            self.line_ends.append(len(self.words))

    def fault(self, cause: str) -> InputError:
        """At the word last taken."""
        return InputError(cause, self.name, bisect.bisect_left(self.line_ends, self.place) + 1 if self.place else None)

    def take(self, count: int, what: str) -> list[str]:
        if count > len(self.words) - self.place:
            self.place = len(self.words)
            raise self.fault(f"the file ends before {what}")
        self.place += count
        return self.words[self.place - count : self.place]

    def integer(self, what: str, lowest: int = 0, highest: int = 10**18) -> int:
        (word,) = self.take(1, what)
        if not (word.isdecimal() and len(word) < 20 and lowest <= int(word) <= highest):
            bounds = f"from {lowest} " + ("up" if highest == 10**18 else f"to {highest:,}")
            raise self.fault(f"{what} must be a whole number {bounds}, not {word[:30]!r}")
        return int(word)

    def potentials(self, count: int, what: str) -> np.ndarray:
        words = self.take(count, f"the {count:,} entries of {what}")
        values = np.fromiter(map(_number, words), np.float64, count)
        if len(wrong := np.flatnonzero(~((values >= 0) & (values < np.inf)))):
            self.place -= count - 1 - int(wrong[0])
            raise self.fault(f"an entry of {what} must be a finite number from 0 up, not {words[wrong[0]][:30]!r}")
        return values

    def finish(self, what: str) -> None:
        if self.place < len(self.words):
            raise self.fault(f"{self.take(1, '')[0][:30]!r} comes after {what}")


def _number(word: str) -> float:
    try:
        return float(word)
    except ValueError:
        return math.nan


def read_model(path: PathLike) -> UaiModel:
    words = _Words(path)
    (kind,) = words.take(1, "the word MARKOV or BAYES")
    if kind.upper() not in ("MARKOV", "BAYES"):
        raise words.fault(f"a UAI model starts with MARKOV or BAYES, not {kind[:30]!r}")
    count = words.integer("the number of variables", 1, MOST_STATES)
    sizes = [words.integer(f"the size of variable {number}", 1, MOST_STATES) for number in range(count)]
    if sum(sizes) > MOST_STATES:
        raise words.fault(f"the variables have {sum(sizes):,} states in all, and the limit is {MOST_STATES:,}")
    scopes = []
    for number in range(words.integer("the number of tables")):
        arity = words.integer(f"the number of variables of table {number}", 0, min(count, MOST_ARITY))
        scopes.append(tuple(words.integer(f"a variable of table {number}", 0, count - 1) for _ in range(arity)))
        if len(set(scopes[-1])) < arity:
            raise words.fault(f"table {number} names one variable twice")
    tables = []
    for number, scope in enumerate(scopes):
        shape = [sizes[variable] for variable in scope]
        if (claimed := words.integer(f"the size of table {number}")) != math.prod(shape):
            raise words.fault(f"table {number} claims {claimed:,} entries, but its variables have {math.prod(shape):,}")
        tables.append(words.potentials(claimed, f"table {number}").reshape(shape))
    words.finish("the last table")
    return UaiModel(kind.upper(), sizes, scopes, tables)


def read_evidence(path: PathLike, sizes: Sequence[int]) -> dict[int, int]:
    """Each observed variable's state. The file may start with a count of samples, which must be 1."""
    words, evidence = _Words(path), dict[int, int]()
    if not words.words:
        return evidence
    # A count and its pairs make an odd number of words.
    if len(words.words) % 2 == 0 and words.integer("the number of samples") != 1:
        raise words.fault("evidence must be a count and then that many pairs of variable and state, for one sample")
    for _ in range(words.integer("the number of observed variables")):
        variable = words.integer("an observed variable", 0, len(sizes) - 1)
        state = words.integer(f"the state of variable {variable}", 0, sizes[variable] - 1)
        if evidence.setdefault(variable, state) != state:
            raise words.fault(f"variable {variable} is observed in two states")
    words.finish("the last observation, and a file may hold only one sample")
    return evidence


def read_query(path: PathLike, variables: int) -> list[int]:
    """A count, and then that many variables."""
    words = _Words(path)
    query = [words.integer("a query variable", 0, variables - 1) for _ in range(words.integer("the size of the query"))]
    words.finish("the last query variable")
    if len(set(query)) < len(query):
        raise InputError("the query names a variable twice", source_name(path))
    return query


def _counted(values: Iterable[object]) -> str:
    words = list(map(str, values))
    return " ".join([str(len(words)), *words])


def write_model(model: UaiModel, out: IO[str]) -> None:
    out.write(f"{model.kind}\n{len(model.sizes)}\n{' '.join(map(str, model.sizes))}\n{len(model.scopes)}\n")
    out.writelines(f"{_counted(scope)}\n" for scope in model.scopes)
    out.writelines(f"\n{table.size}\n{' '.join(map(str, table.ravel().tolist()))}\n" for table in model.tables)


def write_evidence(evidence: Mapping[int, int], out: IO[str]) -> None:
    out.write(_counted(f"{variable} {state}" for variable, state in sorted(evidence.items())) + "\n")


def marginals_answer(marginals: Iterable[np.ndarray]) -> str:
    return f"MAR\n{_counted(_counted(f'{share:.9g}' for share in marginal.tolist()) for marginal in marginals)}\n"


def partition_answer(log_z: float) -> str:
    return f"PR\n{log_z / math.log(10):.9f}\n"


def query_answer(states: Mapping[int, object]) -> str:
    return " ".join([f"MMAP\n{len(states)}", *(f"{variable} {state}" for variable, state in states.items())]) + "\n"


def assignment_answer(states: Iterable[object], task: str = "MAP") -> str:
    return f"{task}\n{_counted(states)}\n"
