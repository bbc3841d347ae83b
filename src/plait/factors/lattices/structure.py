"""What the structures over a lattice share: sums, best paths and samples for a batch."""

from abc import abstractmethod

import numpy as np

from plait.factors.lattices import paths
from plait.protocol import Circuit, Floats, Ints, Structure, require_shape, spread


class PathStructure(Structure):
    """A subclass gives each item's lattice. Its edges number the item's scores, and then its parameters."""

    declares_all_scores = True
    # Of the largest lattice.
    _rows: int
    _cells: int

    @abstractmethod
    def _lattice(self, item: int) -> paths.Lattice: ...

    @abstractmethod
    def _states(self, is_used: Ints) -> Ints:
        """From a mark for each score that a path collects, in their shape, the state of each variable."""

    def _flat(self, scores: Floats) -> Floats:
        view = self.variables
        require_shape(np.asarray(scores), "scores", view.shape if self.boolean else (*view.shape, view.states))
        if self.boolean and not self.made_variables:
            scores = np.where(view.mask, scores, -np.inf)
        return paths.with_constants(np.asarray(scores, float), *(getattr(self, name) for name in self.parameter_names))

    def count_over(self, scores: Floats) -> tuple[Floats, Floats, dict[str, Floats]]:
        flat = self._flat(scores)
        log_z, counts = np.zeros(len(flat)), np.zeros(flat.shape)

        def run(items: Ints) -> None:
            for item in items.tolist():
                log_z[item], shares = paths.forward(lattice := self._lattice(item), flat[item], False)
                if log_z[item] > -np.inf:
                    paths.backward(lattice, shares, counts[item])

        spread(run, self.row_items, 100 * self._cells)
        np.minimum(counts, 1.0, out=counts)
        shapes = [np.shape(scores), *(getattr(self, name).shape for name in self.parameter_names)]
        parts = np.split(counts, np.cumsum([np.prod(shape[1:], dtype=int) for shape in shapes]), axis=1)
        marginals, *others = map(np.reshape, parts, shapes)
        return log_z, marginals, dict(zip(self.parameter_names, others))

    def max_over(self, scores: Floats) -> tuple[Floats, Ints]:
        best, states = self._trace(scores, np.zeros((len(scores), 1, self._rows)), maximise=True)
        return best, states[:, 0]

    def sample_over(self, scores: Floats, count: int, rng: np.random.Generator) -> Ints:
        return self._trace(scores, rng.random((len(scores), count, self._rows)), maximise=False)[1]

    def _trace(self, scores: Floats, uniforms: Floats, maximise: bool) -> tuple[Floats, Ints]:
        flat, (items, count, _), shape = self._flat(scores), uniforms.shape, np.shape(scores)[1:]
        totals, is_used = np.zeros(items), np.zeros((items, count, flat.shape[1]), dtype=np.int8)
        for item in range(items):
            totals[item], shares = paths.forward(lattice := self._lattice(item), flat[item], maximise)
            if totals[item] > -np.inf:
                paths.trace(lattice, shares, uniforms[item], is_used[item])
        states = self._states(is_used[..., : np.prod(shape, dtype=int)].reshape(items, count, *shape))
        states[totals == -np.inf] = -1
        return totals, np.where(self.variables.mask[:, None], states, -1)

    def write_circuit(self, circuit: Circuit, item: int, scores: Ints, *parameters: Ints) -> Ints:
        if self.boolean:
            nodes = np.where(self.variables.mask[item], scores[item], circuit.ZERO)
            return paths.write(circuit, self._lattice(item), nodes, *(parameter[item] for parameter in parameters))
        return paths.write(circuit, self._lattice(item), scores[item])
