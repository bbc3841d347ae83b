"""A factor graph of tables whose variables have names."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from plait.caching import cached_property
from plait.data import uai
from plait.data.files import PathLike, writing
from plait.graph.factor_graph import FactorGraph
from plait.graph.posterior import Assignment, Posterior
from plait.graph.variables import Variables
from plait.inference.exact import exact
from plait.learning.likelihood import Inference
from plait.networks.block_index import BlockIndex
from plait.networks.fitting import fit_tables
from plait.store import model_file
from plait.store.model_file import ModelState, from_json, to_json

Name = Hashable


class MarkovNetwork(FactorGraph):
    """A graph of one item. `network[name]` is a variable, of shape (1,).

    Args:
        potentials: tables of weights from 0 up, which are not logs, by the tuple of names that each is over. For two
            tables over the same tuple, give a list of (names, table).
        states: for any variable, the names of its states or their number. One that no table touches must be here.
    """

    def __init__(
        self,
        potentials: Mapping[Any, ArrayLike] | Iterable[tuple[Any, ArrayLike]],
        states: Mapping[Any, int | Sequence[Name]] | None = None,
    ) -> None:
        self.states: dict[Name, Sequence[Name]] = {
            name: range(given) if isinstance(given, int | np.integer) else list(given)
            for name, given in (states or {}).items()
        }
        pairs = potentials.items() if isinstance(potentials, Mapping) else potentials
        self.potentials = [self._checked(_as_scope(scope), np.array(table, dtype=np.float64)) for scope, table in pairs]
        if not self.states or not all(map(len, self.states.values())):
            raise ValueError("a network needs a variable, and each variable needs a state")
        self.kind, self._numbers = "MARKOV", {name: number for number, name in enumerate(self.states)}
        scopes = [tuple(map(self._number, scope)) for scope, _ in self.potentials]
        self._index = BlockIndex([len(labels) for labels in self.states.values()], scopes)
        self._blocks, tables = self._index.build(self._scores(), items=1)
        super().__init__(*self._blocks.values(), *tables)

    @classmethod
    def from_uai(cls, path: PathLike, evidence: PathLike | None = None) -> Self:
        """The variables are named 0, 1, 2, ... A Bayesian network's tables are used as they are given."""
        model = uai.read_model(path)
        network = cls(zip(model.scopes, model.tables), dict(enumerate(model.sizes)))
        network.kind = model.kind
        return network if evidence is None else network.given(uai.read_evidence(evidence, model.sizes))

    def to_uai(self, path: PathLike, evidence: PathLike | None = None) -> None:
        """Variables and states are numbered in the order of `states`. `evidence` gets what has been observed."""
        tables = [table for _, table in self.potentials]
        with writing(path) as out:
            uai.write_model(uai.UaiModel(self.kind, self._index.sizes, self._index.scopes, tables), out)
        if evidence is not None:
            possible = [np.flatnonzero(self.unary.get(self[name])[0] > -np.inf) for name in self.states]
            ruled_out = [len(left) < (self[name].scores > -np.inf).sum() for name, left in zip(self.states, possible)]
            if any(out and len(left) != 1 for out, left in zip(ruled_out, possible)):
                raise ValueError("UAI evidence gives a variable one state, and this network's evidence does not")
            with writing(evidence) as out:
                uai.write_evidence({int(number): possible[number][0] for number in np.flatnonzero(ruled_out)}, out)

    def save(self, path: PathLike) -> None:
        """Write a model file for `plait.load`, with the names and any evidence."""
        states = [[to_json(name), list(map(to_json, labels))] for name, labels in self.states.items()]
        arrays = {f"table.{number}": table for number, (_, table) in enumerate(self.potentials)}
        arrays |= {f"possible.{size}": self.unary.get(block) > -np.inf for size, block in self._blocks.items()}
        settings = {"states": states, "scopes": self._index.scopes, "kind": self.kind}
        model_file.write(path, ModelState("network", settings, arrays))

    @classmethod
    def _restored(cls, saved: ModelState) -> Self:
        names, states = zip(*from_json(saved.settings["states"]))
        scopes = [tuple(names[number] for number in scope) for scope in saved.settings["scopes"]]
        tables = (saved.arrays[f"table.{number}"] for number in range(len(scopes)))
        network = cls(zip(scopes, tables), dict(zip(names, states)))
        network.kind = str(saved.settings["kind"])
        for size, block in network._blocks.items():
            network = network.observe(block, saved.array(f"possible.{size}", np.bool_, (*block.shape, size)))
        return network

    def __getitem__(self, name: Name) -> Variables:
        number = self._number(name)
        return self._blocks[self._index.sizes[number]][:, self._index.columns[number]]

    def given(self, evidence: Mapping[Any, Name]) -> Self:
        """A new network in which these variables have these states."""
        return self._index.observe(self, self._blocks, self._state_numbers([evidence]))

    def marginals(self, posterior: Posterior) -> dict[Name, np.ndarray]:
        return dict(zip(self.states, self._index.by_variable(self._blocks, posterior.marginals)))

    def decode(self, result: Posterior | Assignment) -> dict[Name, Name]:
        """Each variable's state, or None if nothing feasible was found."""
        blocks = list(self._blocks.values())
        states = self._index.by_variable(self._blocks, dict(zip(blocks, result.decode(blocks))).__getitem__)
        return {
            name: labels[int(state)] if state >= 0 else None
            for (name, labels), state in zip(self.states.items(), states)
        }

    def independent(self, first: Any, second: Any, given: Any = ()) -> bool:
        """Whether `given` cuts every path between the others, which makes them independent whatever the tables hold.

        Each argument is a name, or a list or set of names.
        """
        from networkx import connected_components

        sides, cut = [self._names(first), self._names(second)], self._names(given)
        parts = connected_components(self._neighbours.subgraph(self.states.keys() - cut))
        return not any(part & sides[0] and part & sides[1] for part in parts)

    def d_separated(self, first: Any, second: Any, given: Any = ()) -> bool:
        """`independent` for a Bayesian network, in which each table is P(its last variable | the others).

        It also sees that two causes are independent until a shared effect, or a descendant of one, is given. Only
        `given` counts as observed here.

        Raises:
            ValueError: the tables are not one conditional distribution for each variable, or they make a cycle.
        """
        from networkx import DiGraph, is_d_separator, is_directed_acyclic_graph

        if Counter(scope[-1] for scope, _ in self.potentials if scope) != Counter(self.states.keys()):
            raise ValueError("in a Bayesian network, each variable comes last in exactly one table")
        for scope, table in self.potentials:
            if scope and not np.allclose(table.sum(axis=-1), 1.0, atol=1e-3):
                raise ValueError(f"the table over {scope} does not sum to 1 over {scope[-1]!r}")
        arrows = DiGraph((parent, scope[-1]) for scope, _ in self.potentials for parent in scope[:-1])
        arrows.add_nodes_from(self.states)
        if not is_directed_acyclic_graph(arrows):
            raise ValueError("the tables make a directed cycle, so this is no Bayesian network")
        cut = self._names(given)
        ones, others = self._names(first) - cut, self._names(second) - cut
        return not ones & others and is_d_separator(arrows, ones, others, cut)

    def markov_blanket(self, variables: Any) -> set[Name]:
        """The variables that, once given, make these independent of all others."""
        inside = self._names(variables)
        return {other for name in inside for other in self._neighbours[name]} - inside

    def maximal_cliques(self) -> list[tuple[Name, ...]]:
        from networkx import find_cliques

        cliques = (tuple(sorted(clique, key=self._number)) for clique in find_cliques(self._neighbours))
        return sorted(cliques, key=lambda clique: list(map(self._number, clique)))

    def fit(
        self,
        samples: Iterable[Mapping[Any, Name]],
        tied: Iterable[Iterable[Any]] = (),
        l2: float = 0.1,
        inference: Inference = exact,
        max_iterations: int = 200,
    ) -> Self:
        """A new network whose tables make the samples likeliest. It starts from these tables, and keeps their zeros.

        Args:
            samples: the states of variables. One that is left out, or None, is summed over.
            tied: groups of scopes that share one table.
            l2: the precision of a Gaussian prior on the logs of the weights.
            inference: gives the expected counts. It must estimate log Z, which `gibbs` does not.

        Warns:
            InputWarning: the search ended short of a maximum, or approximate inference misled it and the network is
                small enough to tell. `mean_field` usually fails: it cannot match the samples' correlations.
        """
        scopes, owners = [scope for scope, _ in self.potentials], list(range(len(self.potentials)))
        for group in tied:
            wanted = set(map(_as_scope, group))
            members = [number for number, scope in enumerate(scopes) if scope in wanted]
            if wanted - set(scopes) or len({self.potentials[member][1].shape for member in members}) > 1:
                raise ValueError(f"tied scopes must have tables of one shape, and {list(wanted)} do not")
            merged = {owners[member] for member in members}
            owners = [min(merged) if owner in merged else owner for owner in owners]
        states = self._state_numbers(samples)
        scores = fit_tables(self._index, self._scores(), owners, states, l2, inference, max_iterations)
        return type(self)(zip(scopes, map(np.exp, scores)), self.states)

    def _checked(self, scope: tuple[Name, ...], table: np.ndarray) -> tuple[tuple[Name, ...], np.ndarray]:
        if table.ndim != len(scope) or len(set(scope)) < len(scope):
            raise ValueError(
                f"the table over {scope} has shape {table.shape}, but needs an axis for each distinct name"
            )
        for name, size in zip(scope, table.shape):
            if len(self.states.setdefault(name, range(size))) != size:
                raise ValueError(f"{name!r} has {len(self.states[name])} states, but {size} in the table over {scope}")
        if not ((table >= 0) & (table < np.inf)).all():
            raise ValueError(f"the table over {scope} must hold finite weights from 0 up, which are not logs")
        return scope, table

    def _scores(self) -> list[np.ndarray]:
        with np.errstate(divide="ignore"):
            return [np.log(table) for _, table in self.potentials]

    def _number(self, name: Name) -> int:
        if name not in self._numbers:
            raise KeyError(f"there is no variable named {name!r}")
        return self._numbers[name]

    def _names(self, names: Any) -> set[Name]:
        is_one = isinstance(names, str) or not isinstance(names, Iterable) or (type(names) is tuple and names in self)
        return {name for name in ([names] if is_one else names) if self._number(name) >= 0}

    def __contains__(self, name: Name) -> bool:
        return name in self.states

    def _state_numbers(self, samples: Iterable[Mapping[Any, Name]]) -> np.ndarray:
        """(samples, variables), with -1 for what is unobserved."""
        rows = []
        for sample in samples:
            rows.append(np.full(len(self.states), -1))
            for name, state in sample.items():
                number = self._number(name)
                if state in self.states[name]:
                    rows[-1][number] = self.states[name].index(state)
                elif state is not None:
                    raise ValueError(f"{name!r} has no state {state!r}")
        return np.array(rows, dtype=np.int64).reshape(len(rows), len(self.states))

    @cached_property
    def _neighbours(self) -> Any:
        from networkx import Graph

        graph = Graph()
        graph.add_nodes_from(self.states)
        graph.add_edges_from((a, b) for scope, _ in self.potentials for i, a in enumerate(scope) for b in scope[:i])
        return graph

    def _variable_names(self) -> dict[int, str]:
        return {self.first_numbers[self[name].block] + int(self[name].rows[0]): str(name) for name in self.states}


def _as_scope(names: Any) -> tuple[Name, ...]:
    return tuple(names) if isinstance(names, tuple | list) else (names,)
