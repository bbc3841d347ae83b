"""K Gaussians over rows with missing values: their densities, their sufficient statistics, and their estimates.

A missing value is summed out of a density. In the statistics it has its mean and variance given the rest of its row.
Statistics are taken about each component's own last mean, so a narrow one far from 0 keeps its precision.
"""

import warnings
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.cluster.vq import kmeans2

from plait.errors import InputError
from plait.factors.gaussian_chain.matrices import roots_of
from plait.kernels import Floats, Ints, kernel
from plait.tasks.continuous.rows import Sums, by_pattern
from plait.tasks.continuous.settings import GaussianHMMSettings, MixtureSettings

_NEGLIGIBLE, _SAMPLE, _WIDEST = 1e-18, 20_000, 64


class Components(NamedTuple):
    """`covariances` is (K, D, D) if full, (K, D) if diagonal, or (1, D, D) if tied."""

    means: Floats
    covariances: Floats

    @classmethod
    def of(cls, arrays: dict[str, Floats], kind: str) -> "Components":
        """From scikit-learn's shapes."""
        return cls(arrays["means"], arrays["covariances"][None] if kind == "tied" else arrays["covariances"])

    @property
    def is_diagonal(self) -> bool:
        return self.covariances.ndim == 2

    @property
    def full(self) -> Floats:
        k, d = self.means.shape
        if self.is_diagonal:
            return self.covariances[:, None] * np.eye(d)
        return np.broadcast_to(self.covariances, (k, d, d))

    def check(self) -> "Components":
        roots_of(self.covariances[..., None, None] if self.is_diagonal else self.full, "covariances")
        self.log_densities(self.means)
        return self

    def log_densities(self, values: Floats) -> Floats:
        """(rows, K)."""
        if self._can_expand(values):
            return self._expanded_log_densities(values)
        out = np.zeros((len(values), len(self.means)))
        for is_seen, rows in by_pattern(values):
            seen, means = np.ascontiguousarray(values[rows][:, is_seen].T), self.means[:, is_seen]
            whiteners, log_determinants = self._whiteners(is_seen)
            distances = np.empty((len(means), seen.shape[1]))
            for mean, whitener, distance in zip(means, whiteners, distances):
                centred = seen - mean[:, None]
                _squared_norms(whitener @ centred if whitener.ndim == 2 else whitener[:, None] * centred, distance)
            out[rows] = (log_determinants[:, None] - (distances + len(seen) * np.log(2 * np.pi)) / 2).T
        return out

    def _can_expand(self, values: Floats) -> bool:
        """(x - μ)² = x² - 2xμ + μ² makes all components one matrix product, with the products of x's entries.

        That subtracts near-equals, so it is only for means within a thousand deviations of each other.
        """
        k, d = self.means.shape
        if not self.is_diagonal and d > min(4 * k, _WIDEST):
            return False
        least = self.covariances if self.is_diagonal else np.linalg.eigvalsh(self.covariances)[:, :1]
        return bool((np.ptp(self.means, axis=0) ** 2 < 1e6 * least).all() and not np.isnan(values.sum()))

    def _products(self, values: Floats) -> tuple[Floats, Ints, Ints]:
        """(D + pairs, rows): the entries less the first mean, and their products. Then each pair's two places."""
        d = values.shape[1]
        first, second = np.diag_indices(d) if self.is_diagonal else np.triu_indices(d)
        products = np.empty((d + len(first), len(values)))
        np.subtract(values.T, self.means[0, :, None], out=products[:d])
        _multiply_rows(products, first, second)
        return products, first, second

    def _expanded_log_densities(self, values: Floats) -> Floats:
        whiteners, log_determinants = self._whiteners(np.ones(values.shape[1], dtype=bool))
        (products, first, second), means = self._products(values), self.means - self.means[0]
        if whiteners.ndim == 2:
            pulls, squares = whiteners**2 * means, whiteners**2
        else:
            precisions = whiteners.mT @ whiteners
            pulls = np.einsum("kij,kj->ki", precisions, means)
            squares = precisions[:, first, second] * np.where(first == second, 1, 2)
        out = products.T @ np.hstack([pulls, -squares / 2]).T
        out += log_determinants - (pulls * means + np.log(2 * np.pi)).sum(axis=1) / 2
        return out

    def _expanded_statistics(self, values: Floats, shares: Floats) -> Sums:
        (products, first, second), means = self._products(values), self.means - self.means[0]
        counts = np.ones(len(shares)) @ shares
        totals, squares = np.split((products @ shares).T, means.shape[1:], axis=1)
        firsts = totals - counts[:, None] * means
        if not self.is_diagonal:
            pairs, squares = squares, np.empty(self.full.shape)
            squares[:, first, second] = squares[:, second, first] = pairs
        seconds = squares - self.outer(means, totals) - self.outer(firsts, means)
        return Sums(counts=counts, firsts=firsts, seconds=seconds)

    def _whiteners(self, is_seen: np.ndarray) -> tuple[Floats, Floats]:
        try:
            with np.errstate(divide="raise", invalid="raise"):
                if self.is_diagonal:
                    return (scales := self.covariances[:, is_seen] ** -0.5), np.log(scales).sum(axis=1)
                roots = np.linalg.cholesky(self.full[:, is_seen][:, :, is_seen])
        except (np.linalg.LinAlgError, FloatingPointError):
            raise InputError("a component has no variance in some direction; raise reg_covar") from None
        return np.linalg.inv(roots), -np.log(roots.diagonal(axis1=1, axis2=2)).sum(axis=1)

    def statistics(self, values: Floats, shares: Floats) -> Sums:
        if self._can_expand(values):
            return self._expanded_statistics(values, shares)
        k, d = self.means.shape
        firsts, seconds = np.zeros((k, d)), np.zeros((k, d) if self.is_diagonal else (k, d, d))
        for at, centred, weights, unknown in self._completed(values, shares):
            weighted = centred * weights
            firsts[at] += centred @ weights
            seconds[at] += np.einsum("dr,dr->d", weighted, centred) if self.is_diagonal else weighted @ centred.T
            seconds[at] += unknown * weights.sum()
        return Sums(counts=shares.sum(axis=0), firsts=firsts, seconds=seconds)

    def _completed(self, values: Floats, shares: Floats) -> Iterator[tuple[int, Floats, Floats, Floats | float]]:
        """A component, some rows (D, rows) less its mean, their weights, and the covariance of what they lack."""
        for is_seen, rows in by_pattern(values):
            columns, is_whole = np.ascontiguousarray(values[rows].T), is_seen.all()
            for at, weights in enumerate(np.ascontiguousarray(shares[rows].T)):
                kept = np.flatnonzero(weights > _NEGLIGIBLE)
                is_worth_picking = 2 * len(kept) < len(weights)
                chosen, weights = (columns.take(kept, 1), weights[kept]) if is_worth_picking else (columns, weights)
                centred, covariance = chosen - self.means[at, :, None], self.covariances[at % len(self.covariances)]
                if is_whole:
                    yield at, centred, weights, 0.0
                elif covariance.ndim == 1:
                    yield at, np.nan_to_num(centred), weights, covariance * ~is_seen
                else:
                    slopes, unknown = regression_on_seen(covariance, is_seen)
                    yield at, slopes @ centred[is_seen], weights, unknown

    def moments(self, sums: Sums) -> tuple[Floats, Floats]:
        """Each component's mean in the data, and its scatter about that."""
        shifts = sums["firsts"] / np.maximum(sums["counts"], 1e-300)[:, None]
        return self.means + shifts, sums["seconds"] - self.outer(shifts, sums["firsts"])

    def outer(self, first: Floats, second: Floats) -> Floats:
        return first * second if self.is_diagonal else first[:, :, None] * second[:, None]

    def pooled(self, by_component: Floats) -> Floats:
        """Summed if the covariance is tied, and in a shape that broadcasts with it."""
        sums = by_component.sum(axis=0, keepdims=True) if len(self.covariances) == 1 else by_component
        return sums.reshape(sums.shape + (1,) * (self.covariances.ndim - sums.ndim))

    def diagonal(self, variances: Floats) -> Floats:
        return variances if self.is_diagonal else np.diag(variances)

    def estimated(self, sums: Sums, floor: Floats) -> "Components":
        """By maximum likelihood, with `floor` added to the variances. One that has no rows stays as it was."""
        (means, scatter), counts = self.moments(sums), self.pooled(sums["counts"])
        covariances = self.pooled(scatter) / np.maximum(counts, 1e-300) + self.diagonal(floor)
        covariances = (covariances + covariances.mT) / 2 if covariances.ndim == 3 else covariances
        return Components(means, np.where(counts > 1e-10, covariances, self.covariances))

    def sample(self, labels: np.ndarray, rng: np.random.Generator) -> Floats:
        values = rng.normal(size=(len(labels), self.means.shape[1]))
        for at, (mean, root) in enumerate(zip(self.means, roots_of(self.full, "covariances"))):
            values[labels == at] = mean + values[labels == at] @ root.T
        return values


def regression_on_seen(covariance: Floats, is_seen: np.ndarray) -> tuple[Floats, Floats]:
    """For a Gaussian with mean 0: the slopes of all entries on those that are seen, and the covariance that is left."""
    slopes = np.linalg.solve(covariance[np.ix_(is_seen, is_seen)], covariance[is_seen]).T
    return slopes, (covariance - slopes @ covariance[is_seen]) * np.outer(~is_seen, ~is_seen)


def covariance_shape(kind: str, k: int, d: int) -> tuple[int, ...]:
    return {"full": (k, d, d), "tied": (d, d)}.get(kind, (k, d))


def spreads(values: Floats) -> Floats:
    """Each column's variance; for a constant one, 1."""
    variances = np.nanvar(values, axis=0)
    return np.where(variances > 1e-24 * np.nanmax(values**2, axis=0), variances, 1.0)


def variance_floor(values: Floats, reg_covar: float | None) -> Floats:
    if reg_covar is not None and not 0 <= reg_covar < np.inf:
        raise InputError(f"reg_covar must be at least 0, not {reg_covar}")
    return 1e-6 * spreads(values) if reg_covar is None else np.full(values.shape[1], float(reg_covar))


def by_k_means(
    values: Floats, model: MixtureSettings | GaussianHMMSettings, given: dict[str, Floats], rng: np.random.Generator
) -> dict[str, Floats]:
    """Complete a start from the clusters of k-means, or of the given means. No column's unit matters."""
    k, kind, means = model.n_components, model.covariance_type, given.get("means")
    if len(values) < k:
        raise InputError(f"{k} components need at least as many rows, but there are {len(values)}")
    centre, variances, floor = np.nanmean(values, axis=0), spreads(values), variance_floor(values, model.reg_covar)
    values = values[rng.permutation(len(values))[:_SAMPLE]]
    points = np.nan_to_num((values - centre) / np.sqrt(variances))
    with warnings.catch_warnings(action="ignore"):
        seeds = _seeds(points, k, rng) if means is None else (means - centre) / np.sqrt(variances)
        centres, labels = kmeans2(points, seeds, 20 if means is None else 1, minit="matrix")
    shape = covariance_shape(kind, k, len(centre))
    broad = np.broadcast_to(np.diag(variances) if kind in ("full", "tied") else variances, shape)
    guess = Components.of({"means": centre + centres * np.sqrt(variances), "covariances": broad}, kind)
    sums = guess.statistics(values, np.eye(k)[labels])
    # A few rows of breadth keep a small cluster from starting as a spike.
    start = guess.estimated(sums, floor + variances / len(values))
    weights = (sums["counts"] + 1e-3) / (len(values) + 1e-3 * k)
    return {"weights": weights, "means": start.means, "covariances": start.covariances.reshape(shape)} | given


def _seeds(points: Floats, k: int, rng: np.random.Generator) -> Floats:
    """k-means++ (Arthur and Vassilvitskii 2007), keeping the best of a few draws each time."""
    chosen, nearest = list[int](), np.full(len(points), 1e30)
    for _ in range(k):
        drawn = rng.choice(len(points), 2 + int(np.log(k)), p=(nearest + 1e-30) / (nearest + 1e-30).sum())
        after = [np.minimum(nearest, ((points - points[seed]) ** 2).sum(axis=1)) for seed in drawn]
        best = int(np.argmin(np.sum(after, axis=1)))
        chosen, nearest = [*chosen, drawn[best]], after[best]
    return points[chosen]


@kernel
def _multiply_rows(products: Floats, first: Ints, second: Ints) -> None:
    for pair in range(len(first)):
        one, other, out = products[first[pair]], products[second[pair]], products[len(products) - len(first) + pair]
        for i in range(len(out)):
            out[i] = one[i] * other[i]


@kernel
def _squared_norms(columns: Floats, out: Floats) -> None:
    out[:] = 0.0
    for row in columns:
        for i in range(len(out)):
            out[i] += row[i] * row[i]
