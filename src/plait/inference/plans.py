"""Plans: a graph's wiring and its model's weights, prepared once for any number of batches."""

import copy
import inspect
from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from plait.caching import cached_property
from plait.factors.all_on import AllOn
from plait.factors.automaton import Automaton
from plait.factors.chain import Chain
from plait.factors.potts import Potts
from plait.factors.table import Table
from plait.graph.factor import Factor, LocalFactor
from plait.graph.factor_graph import FactorGraph
from plait.graph.posterior import Mixture, Posterior
from plait.graph.structure import Structure
from plait.graph.tensors import plain
from plait.graph.variables import Block, Booleans, Indicators, Kind, Variables
from plait.inference.cases import Cases, margin_of
from plait.inference.chain_cases import ChainCases
from plait.inference.conditioning import NEGLIGIBLE
from plait.inference.exact import exact
from plait.kernels import Bools, Floats, Ints

_Factor = TypeVar("_Factor", bound=Factor)
_UNKNOWN = object()


def plan(graph: FactorGraph | Factor | Variables) -> "Plan":
    """Prepare a graph, to make others like it from new scores and lengths. The result is called with those.

    The plan keeps what the scores do not change: a chain's checked and exponentiated transitions and, while the shapes
    stay the same, the rows of each factor, the order of messages, the colouring and the order of elimination.

    Raises:
        ValueError: the graph has evidence, or continuous variables.

    Example:
        >>> chain = plait.Chain(np.zeros((1, 1, 2)), np.eye(2))
        >>> tagger = plait.plan(chain)
        >>> batch = tagger({chain: np.tile([0.0, 1.0], (2, 3, 1))}, lengths=[3, 2])
        >>> plait.exact(batch).decode(batch[chain])
        array([[ 1,  1,  1],
               [ 1,  1, -1]])
    """
    return Plan(graph if isinstance(graph, FactorGraph) else FactorGraph(graph))


class Plan:
    def __init__(self, graph: FactorGraph) -> None:
        if any(block.kind is not Kind.DISCRETE for block in graph.blocks):
            raise ValueError("a plan takes only discrete variables")
        if any(not np.array_equal(graph.unary[block], block.scores) for block in graph.blocks):
            raise ValueError("a plan takes a graph as it was built; observe the graphs that the plan makes")
        self.graph = graph
        # A structure comes before those that share its variables.
        self.structures = sorted(graph.structures, key=lambda structure: not structure.made_variables)
        self.arguments = {structure: _arguments_of(structure) for structure in self.structures}
        self.makers = {part.all_variables.block: part for part in self.structures if part.made_variables}
        self.cases = _chain_and_selector(graph)
        # By part and by name: 0 for the chain of the `cases`, and 1 for their selector.
        parts = (self.cases.structure, self.cases.table.scope[self.cases.slot]) if self.cases else ()
        self.roles: dict[Any, int] = {part: role for role, part in enumerate(parts)}
        self.roles |= {name: self.roles[part] for name, part in graph.parts.items() if part in self.roles}

    def __call__(self, scores: Mapping[Any, Any], lengths: ArrayLike | None = None) -> FactorGraph:
        """A graph for any algorithm, in which `graph[part]` stands for a part of the planned one, or a view of it.

        Args:
            scores: by part or by name, the new scores of variables, of a structure or of a table. Variables with a mask
                take new `Variables` in their place. A key such as `(chain, "transition")` names any other argument of
                a structure. Whatever is not given stays as it was.
            lengths: for every structure that has them. By default, new scores have no padding.

        Raises:
            ValueError: as when a graph is built; or a part is not in the plan, or cannot follow the new shapes.
        """
        batch = _Batch(self)
        for key, values in scores.items():
            part, name = key if isinstance(key, tuple) else (key, "scores")
            batch.take(self.graph[part] if isinstance(part, str) else part, name, values)
        if lengths is not None:
            if not (padded := [part for part, arguments in self.arguments.items() if "lengths" in arguments]):
                raise ValueError("no structure of this plan has lengths; give Variables with a mask instead")
            for structure in padded:
                batch.changes.setdefault(structure, {}).setdefault("lengths", lengths)
        return batch.rebuilt() if batch.changes or not batch.keeps_shapes else batch.rescored()

    def exact(
        self, scores: Mapping[Any, Any], lengths: ArrayLike | None = None, negligible: float = NEGLIGIBLE
    ) -> "PlannedPosterior":
        """`plait.exact` of the graph that the plan makes of these. The result takes the planned parts or their names.

        A chain that a table joins to one variable of each item is solved by one kernel, with no graph.
        """
        margin, given = margin_of(negligible), dict(zip(map(self.roles.get, scores), scores.values()))
        if self.cases and given.keys() == {0, 1} and len(scores) == 2:
            # These are copies, since the graph may be made later.
            arrays = _as_arrays(given[0], given[1], lengths, *self.cases.added.shape)
            if arrays and (cases := ChainCases.of(self.cases.structure, self.cases.added, *arrays, margin)):
                scores = {key: arrays[self.roles[key]] for key in scores}
                return PlannedPosterior(self, (scores, arrays[2]), negligible, cases)
        return PlannedPosterior(self, (scores, lengths), negligible)


class PlannedPosterior:
    """`log_partition`, `marginals` and `decode`, as a `Posterior` has them."""

    def __init__(self, plan: Plan, given: tuple[Any, Any], negligible: float, cases: ChainCases | None = None) -> None:
        self._plan, self._given, self._negligible, self._cases = plan, given, negligible, cases
        if cases is None:
            _ = self._in_graph

    @cached_property
    def _in_graph(self) -> tuple[FactorGraph, Posterior]:
        return (graph := self._plan(*self._given)), exact(graph, negligible=self._negligible)

    @property
    def log_partition(self) -> Floats:
        return self._cases.log_z.copy() if self._cases else self._in_graph[1].log_partition

    def marginals(self, part: Any, name: str = "scores") -> Floats:
        if self._cases and name == "scores" and (role := self._plan.roles.get(part)) is not None:
            return (self._cases.by_case[:, None] if role else self._cases.marginals).copy()
        graph, posterior = self._in_graph
        return posterior.marginals(graph[part], name)

    def decode(self, part: Any, threshold: float = 0.5) -> Any:
        if self._cases and not isinstance(part, list) and self._plan.roles.get(part) == 0:
            return self._cases.states.copy()
        graph, posterior = self._in_graph
        return posterior.decode(
            [graph[one] for one in part] if isinstance(part, list | tuple) else graph[part], threshold
        )

    def _mixture(self, part: Any) -> Mixture | None:
        if self._cases:
            return self._cases.mixture
        graph, posterior = self._in_graph
        return posterior._mixtures.get(graph[part])


def _chain_and_selector(graph: FactorGraph) -> Cases | None:
    """If that is all of the graph, and `ChainCases` can take it."""
    cases = Cases.of(graph, graph.factors, NEGLIGIBLE) if len(graph.blocks) == 2 and not graph.has_tensors else None
    if not cases or type(chain := cases.structure) is not Chain or not chain.made_variables:
        return None
    is_plain = chain.transition.ndim == 2 and not chain._ends and not cases.selector.boolean
    return cases if is_plain and cases.table.scope[cases.slot].is_whole and cases.added.min() > -np.inf else None


def _as_arrays(scores: Any, priors: Any, lengths: Any, cases: int, states: int) -> tuple[Floats, Floats, Ints] | None:
    """None for tensors and for shapes that do not fit, which are left to a graph."""
    if not type(scores) is type(priors) is np.ndarray or scores.shape[2:] != (states,) or not scores.size:
        return None
    lengths = np.full(len(scores), scores.shape[1]) if lengths is None else np.array(plain(lengths))
    if (priors.shape, lengths.shape, lengths.dtype) != ((len(scores), 1, cases), (len(scores),), np.int64):
        return None
    return scores.astype(np.float64, order="C"), priors.astype(np.float64, order="C"), lengths


class _Batch:
    """What has taken the place of each block, view and factor of a plan."""

    def __init__(self, plan: Plan) -> None:
        self.plan, self.changes = plan, dict[Factor, dict[str, Any]]()
        self.blocks, self.parts = dict[Block, Block](), dict[Any, Any]()

    def take(self, part: Any, name: str, values: Any) -> None:
        graph, makers = self.plan.graph, self.plan.makers
        if isinstance(part, Structure) and name == "scores" and part in graph.factors and not part.made_variables:
            part = part._shared
        if isinstance(part, Variables) and part.is_whole and part.block in graph.blocks and name == "scores":
            if part.block not in makers:
                kind = Booleans if part.block.boolean else Variables
                new = values if isinstance(values, Variables) else kind(values)
                if not new.is_whole or new.block.maker or new.block.boolean != part.block.boolean:
                    raise ValueError(f"{part} can give way only to new {type(part).__name__} of their own")
                self.blocks[part.block] = new.block
                return
            part = makers[part.block]
        if not isinstance(part, Factor) or part not in graph.factors:
            raise ValueError(f"a plan takes scores for its factors and its whole variables, and not for {part!r}")
        if name != "scores" and name not in self.plan.arguments.get(part, ()):  # type: ignore[call-overload]
            raise ValueError(f"{type(part).__name__} has no argument named {name!r}")
        self.changes.setdefault(part, {})[name] = values

    @property
    def keeps_shapes(self) -> bool:
        """Tensors belong to their blocks, so those must be replaced."""
        return all(
            old.tensor is new.tensor is None and old.states == new.states and _padding(old) == _padding(new)
            for old, new in self.blocks.items()
        )

    def rescored(self) -> FactorGraph:
        graph = copy.copy(self.plan.graph)
        graph.unary, graph._counterpart = graph.unary.copy(), self.counterpart
        for old, new in self.blocks.items():
            graph.unary[old][...] = new.scores
        self.blocks.clear()
        self.parts = {factor: factor for factor in graph.factors}
        return graph

    def rebuilt(self) -> FactorGraph:
        old, graph = self.plan.graph, object.__new__(FactorGraph)
        for structure in self.plan.structures:
            self.parts[structure] = new = self._structure(structure)
            self.parts[structure.variables], self.parts[structure.all_variables] = new.variables, new.all_variables
            if structure.made_variables and new is not structure:
                self.blocks[structure.all_variables.block] = new.all_variables.block
        self.parts |= {factor: self._local_factor(factor) for factor in old.local_factors}
        blocks = tuple(self.blocks.get(block, block) for block in old.blocks)
        graph._assemble([self.parts[factor] for factor in old.factors], blocks)
        graph.parts, graph.labels = {name: self.counterpart(part) for name, part in old.parts.items()}, old.labels
        graph._counterpart = self.counterpart
        return graph

    def counterpart(self, part: Any) -> Any:
        if part in self.parts:
            return self.parts[part]
        if not isinstance(part, Variables) or part.block not in self.plan.graph.blocks:
            raise KeyError(f"this {type(part).__name__} is not in the graph that was planned")
        if (block := self.blocks.get(part.block)) is None:
            return part
        if isinstance(part, Indicators):
            return self.counterpart(part._given).equals(part.state)
        if part.is_whole:
            return Variables.of(block)
        if part._slice_of:
            return self.counterpart(part._slice_of[0])[part._slice_of[1]]
        if block.shape != part.block.shape or np.count_nonzero(block.live > part.block.live):
            cause = "variables that were picked by arrays or a mask can follow only scores of the same shape"
            raise ValueError(f"{cause}, with at least the same padding; slices follow any")
        return Variables.of(block)._select(np.where(part.mask & block.live[part.rows], part.rows, -1))

    def _structure(self, old: Structure) -> Structure:
        changes, arguments = dict(self.changes.get(old, ())), self.plan.arguments[old]
        is_moved = not old.made_variables and old.all_variables.block in self.blocks
        if not changes and not is_moved:
            return old
        if "scores" in changes or is_moved:
            arguments = arguments | {name: None for name in ("lengths", "mask") if name in arguments}
        if old.made_variables:
            scores = changes.pop("scores") if "scores" in changes else old._tensors.get("scores", old.variables.scores)
        else:
            scores = self.counterpart(old._shared)
        arguments = arguments | changes
        if unknown := [name for name, value in arguments.items() if value is _UNKNOWN]:
            advice = f"keep it as an attribute, or give it under the key (structure, {unknown[0]!r})"
            raise ValueError(f"a plan cannot tell the argument {unknown[0]} of this {type(old).__name__}; {advice}")
        new = old._constructor(scores, **arguments)
        if old.made_variables and "scores" not in self.changes[old]:
            _require_no_more(old.variables.mask, new.variables.mask, old, "scores")
        return self._checked(old, new)

    def _local_factor(self, old: LocalFactor) -> LocalFactor:
        if old not in self.changes and not any(view.block in self.blocks for view in old.scope):
            return old
        if not isinstance(old, Table | AllOn | Potts) or isinstance(old, Automaton):
            raise ValueError(f"a plan cannot change the shape or the scores of a {type(old).__name__}")
        scores = self.changes[old]["scores"] if old in self.changes else old._tensors.get("scores", old.scores)
        return self._checked(old, type(old)(scores, *map(self.counterpart, old._given)))

    def _checked(self, old: _Factor, new: _Factor) -> _Factor:
        for name, read in old._read.items():
            if name not in self.changes.get(old, ()) and name not in old._tensors:
                _require_no_more(read, new._read[name], old, name)
        return new


def _require_no_more(was_read: Bools, is_read: Bools, factor: Factor, name: str) -> None:
    if np.count_nonzero(is_read > was_read):
        cause = f"this batch reads {type(factor).__name__}'s {name} where the planned graph had padding"
        raise ValueError(f"{cause}; give that array too, or plan a graph with no padding")


def _arguments_of(structure: Structure) -> dict[str, Any]:
    """Those of its constructor after the scores. It keeps each as an attribute, and a tensor stays itself."""
    _, *others = inspect.signature(structure._constructor).parameters.values()
    names = [other.name for other in others if other.kind not in (other.VAR_KEYWORD, other.VAR_POSITIONAL)]
    if any(other.kind is other.VAR_KEYWORD for other in others):
        names += structure.parameter_names
    arguments = {name: getattr(structure, name, _UNKNOWN) for name in names}
    if "mask" in arguments:
        arguments["mask"] = structure.variables.mask
    if isinstance(structure, Chain) and structure.transition.ndim == 2 and "transition" in arguments:
        arguments["transition"] = structure._steps
    return arguments | {name: tensor for name, tensor in structure._tensors.items() if name in arguments}


def _padding(block: Block) -> tuple[tuple[int, ...], bytes]:
    return block.shape, block.live.tobytes()
