"""Alignments that an inversion transduction grammar can derive."""

from collections.abc import Callable, Sequence
from types import MappingProxyType
from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from plait.display.drawing import draw_grid
from plait.factors.itg import grammar, inside_outside
from plait.graph.arrays import as_integers, as_length_pairs, as_scores, clamp, require_range, require_shape
from plait.graph.circuit import Circuit
from plait.graph.structure import Structure
from plait.graph.structure.outputs import output, output_method
from plait.graph.variables import Booleans, Variables
from plait.kernels import Array, Floats, Ints
from plait.kernels.threads import spread

# Without a list of bispans, time grows as the cube of this, and is about a second an item at the limit.
MOST_LINKS = 1_024


class ITG(Structure):
    """A Boolean for each link, on condition that the links are one-to-one and nest in straight or inverted order.

    A configuration is (B, n, m), with 1 for a link. An unlinked word scores 0. See Wu (1997).

    Args:
        scores: (B, n, m), or `Booleans` of that shape if there are no `bispans`.
        lengths: (B, 2). By default (n, m), or as much as the Booleans' mask leaves. Without `bispans`, the product of
            an item's two lengths is at most 1,024.
        bispans: (B, P, 4) as [first source word, last, first target word, last], padded with -1. Derivations use only
            these, and each gets a Boolean in `bispan_variables`, which is on if the derivation has it.
        bispan_scores: (B, P).
        normal_form: each alignment has one derivation, so Z counts it once. This is the default without `bispans`.
            With them, the default is to sum over every bracketing, so that any bispan that fits the links can be on.

    Raises:
        ValueError: for a wrong shape, or NaN or +inf outside the padding.

    Example:
        >>> np.exp(plait.ITG(np.zeros((1, 2, 2))).log_partition).round()  # the matchings of two words with two
        array([7.])
    """

    boolean = declares_all_scores = True
    score_arrays = MappingProxyType({"scores": "marginals", "bispan_scores": "bispan_marginals"})

    def __init__(
        self,
        scores: Booleans | ArrayLike,
        lengths: ArrayLike | None = None,
        bispans: ArrayLike | None = None,
        bispan_scores: ArrayLike | None = None,
        normal_form: bool | None = None,
    ) -> None:
        scores, bispan_scores = self.as_array("scores", scores), self.as_array("bispan_scores", bispan_scores)
        shape = np.shape(scores)
        if len(shape) != 3:
            raise ValueError(f"an ITG's scores must have shape (B, n, m), not {shape}")
        if isinstance(scores, Variables) and (bispans is not None or not scores.block.boolean):
            raise TypeError(
                "an ITG takes scores, or Booleans if it has no bispans; other factors can use its .variables"
            )
        if bispans is None and bispan_scores is not None:
            raise ValueError("bispan_scores need bispans")
        mask = scores.mask if isinstance(scores, Variables) else np.ones(shape, dtype=bool)
        self.lengths = as_length_pairs(lengths, mask)
        self.normal_form = bispans is None if normal_form is None else bool(normal_form)
        rows, columns = (np.arange(shape[1 + side]) < self.lengths[:, side, None] for side in (0, 1))
        live, self._links = rows[:, :, None] & columns[:, None, :], shape[1] * shape[2]
        self.bispans = None if bispans is None else _checked_bispans(bispans, self.lengths)
        if self.bispans is None:
            if (too_long := self.lengths.prod(axis=1) > MOST_LINKS).any():
                item = too_long.argmax()
                raise ValueError(
                    f"item {item} has {' × '.join(map(str, self.lengths[item]))} words, and an ITG takes at most "
                    f"{MOST_LINKS:,} possible links; give `bispans` to prune the chart"
                )
            super().__init__(scores, live)
            self.bispan_variables = self.all_variables._select(np.empty((shape[0], 0), dtype=np.int64))
            self._item_cost, self.bispan_scores = self._links**3, None
            return
        listed = self.bispans[..., 0] >= 0
        given = np.zeros(listed.shape) if bispan_scores is None else np.asarray(bispan_scores)
        require_shape(given, "bispan_scores", listed.shape)
        links = as_scores(np.asarray(scores), "scores", live).reshape(len(live), self._links)
        everything = np.hstack([links, as_scores(given, "bispan_scores", listed)])
        super().__init__(everything, np.hstack([live.reshape(links.shape), listed]))
        self.variables = self.all_variables[:, np.arange(self._links).reshape(shape[1:])]
        self.bispan_variables = self.all_variables[:, self._links :]
        self._item_cost = 2_000 * listed.shape[1]

    def sum_over(self, scores: Floats) -> tuple[Floats, Floats]:
        """With bispans, `scores` are (B, n * m + P): the links, then the bispans. So are those of `max_over`."""
        log_z, marginals = np.zeros(len(scores)), np.zeros(self._flat_shape)

        def solve(item: int, rules: grammar.Grammar, inside: Floats) -> None:
            log_z[item], marginals[item] = inside[-1], inside_outside.marginals_of(rules, inside)

        self._run_inside(scores, False, solve)
        return log_z, np.minimum(marginals, 1.0).reshape(self.all_variables.shape)

    def max_over(self, scores: Floats) -> tuple[Floats, Ints]:
        best, states = self._trace(scores, np.full((len(scores), 1, self._most_choices), -1.0), maximise=True)
        return best, states[:, 0]

    def sample_over(self, scores: Floats, count: int, rng: np.random.Generator) -> Ints:
        uniforms = rng.random((len(self.lengths), count, self._most_choices))
        return self.configuration_of(self._trace(scores, uniforms, maximise=False)[1])

    def log_derivations(self, states: Ints) -> Floats | float:
        if self.normal_form:
            return 0.0
        return self.inner_score(states, np.ones(len(states))).by_row.clip(0.0)

    def write_circuit(self, circuit: Circuit, item: int, scores: Ints, *parameters: Ints) -> Ints:
        rules = self._grammar(item)
        pairs, counts = inside_outside.expansions_of(rules)
        nodes = np.concatenate([scores[item].ravel(), [circuit.ONE], circuit.size + np.arange(len(counts))])
        return circuit.sum_ragged(np.pad(nodes[pairs], [(0, 0), (0, 1)], constant_values=circuit.ONE), counts)[-1]

    @output
    def marginals(self) -> Floats:
        """(B, n, m): each link's probability."""
        return self._of_links(self.solution.marginals[..., 1])

    @output
    def bispan_marginals(self) -> Floats:
        """(B, P): each listed bispan's probability."""
        return self.solution.marginals[..., 1].reshape(self._flat_shape)[:, self._links :]

    @output_method
    def log_prob(self, configuration: ArrayLike) -> Floats:
        """(B,): the log probability of an alignment, summed over its derivations."""
        require_shape(as_integers(configuration, "the configuration"), "the configuration", self.variables.shape)
        states = self.states_of(configuration)
        require_range(np.where(self.all_variables.mask, states, 0), "configuration", -1, 1)
        given = clamp(self.state_scores, states)
        return np.minimum(self.solve(given, np.ones(len(given)), "log_z").log_z - self.log_partition, 0.0)

    @output_method
    def to_svg(self, source: Sequence[str] | None = None, target: Sequence[str] | None = None, item: int = 0) -> str:
        """A picture of one item's best alignment, on a grid shaded by the marginals."""
        n, m = self.lengths[item]
        words = [list(map(str, range(size))) if given is None else given for given, size in [(source, n), (target, m)]]
        if list(map(len, words)) != [n, m]:
            raise ValueError(f"item {item} has {n} and {m} words, not {len(words[0])} and {len(words[1])}")
        links = np.argwhere(self.argmax[item] == 1).tolist()
        return draw_grid(words[0], words[1], self.marginals[item, :n, :m].tolist(), links)

    def _repr_svg_(self) -> str | None:
        return self.to_svg() if len(self.lengths) else None

    def variables_named(self, name: str) -> Variables | None:
        return {"scores": self.variables, "bispan_scores": self.bispan_variables}.get(name)

    @property
    def _flat_shape(self) -> tuple[int, int]:
        return len(self.lengths), self._links + (0 if self.bispans is None else self.bispans.shape[1])

    @property
    def _most_choices(self) -> int:
        """A derivation has at most n + m bispans, and makes two choices at each."""
        return 2 * sum(self.variables.shape[1:]) + 1

    def _grammar(self, item: int) -> grammar.Grammar:
        (source, target), empty = self.lengths[item], self._flat_shape[1]
        if self.bispans is None:
            bispans = grammar.every_bispan(source, target)
            terminals = np.full(len(bispans), empty)
        else:
            first, last, start, end = self.bispans[item].T
            order = np.argsort(last - first + end - start, kind="stable")
            order = order[first[order] >= 0]
            bispans, terminals = np.add(self.bispans[item, order], [0, 1, 0, 1]).astype(np.int32), self._links + order
        return grammar.build(bispans, terminals, source, target, self.variables.shape[2], empty, self.normal_form)

    def _run_inside(self, scores: Floats, maximise: bool, use: Callable[[int, grammar.Grammar, Floats], None]) -> None:
        require_shape(np.asarray(scores), "scores", self.all_variables.shape)
        live = self.all_variables.mask
        by_item = np.where(live, as_scores(scores, "scores", live), -np.inf).reshape(self._flat_shape)

        def run(items: Ints) -> None:
            for item in items:
                rules = self._grammar(item)
                use(item, rules, inside_outside.inside_of(rules, by_item[item], maximise))

        spread(run, self.row_items, self._item_cost)

    def _trace(self, scores: Floats, uniforms: Floats, maximise: bool) -> tuple[Floats, Ints]:
        totals, states = np.zeros(len(scores)), np.zeros((*uniforms.shape[:2], self._flat_shape[1]), dtype=np.int64)

        def follow(item: int, rules: grammar.Grammar, inside: Floats) -> None:
            totals[item] = inside[-1]
            inside_outside.trace(rules, inside, uniforms[item], states[item])

        self._run_inside(scores, maximise, follow)
        shape = *uniforms.shape[:2], *self.all_variables.shape[1:]
        return totals, np.where(self.all_variables.mask[:, None], states.reshape(shape), -1)

    def min_risk(self, gains: Floats) -> Ints:
        """The risk is that of the links. The bispans only choose among their derivations."""
        worth = np.where(np.arange(self._flat_shape[1]) < self._links, 1.0, 1e-7)
        return super().min_risk(gains * worth.reshape(*self.all_variables.shape[1:], 1))

    def configuration_of(self, states: Ints) -> Ints:
        return self._of_links(states)

    def _of_links(self, states: Array) -> Array:
        if self.bispans is None:
            return states
        return cast(Array, states[..., : self._links].reshape(*states.shape[:-1], *self.variables.shape[1:]))

    def states_of(self, configuration: ArrayLike) -> Ints:
        """Links alone leave the bispans unknown."""
        states = as_integers(configuration, "the configuration")
        if self.bispans is None or states.shape != self.variables.shape:
            return states
        return np.hstack([states.reshape(len(states), self._links), np.full(self.bispans.shape[:2], -1)])


def _checked_bispans(bispans: ArrayLike, lengths: Ints) -> Ints:
    array = as_integers(bispans, "bispans")
    if array.ndim != 3 or array.shape[::2] != (len(lengths), 4):
        raise ValueError(f"bispans must have shape ({len(lengths)}, P, 4), not {array.shape}")
    firsts, lasts, padding = array[..., ::2], array[..., 1::2], (array == -1).all(axis=2)
    wrong = ~padding & ((firsts < 0) | (lasts < firsts) | (lasts >= lengths[:, None])).any(axis=2)
    if wrong.any():
        where = np.argwhere(wrong)[0].tolist()
        raise ValueError(
            f"bispans{where} is {array[tuple(where)].tolist()}, but must be the first and last source word and the "
            f"first and last target word, within lengths {lengths[where[0]].tolist()}"
        )
    keys = np.sort(array @ (int(lengths.max(initial=0)) + 1) ** np.arange(4), axis=1)
    if (twice := (keys[:, 1:] == keys[:, :-1]) & (keys[:, 1:] >= 0)).any():
        raise ValueError(f"item {twice.any(axis=1).argmax()} lists one bispan twice")
    return array
