"""The Kalman smoother against one large Gaussian over all states and observations."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import block_diag
from scipy.special import logsumexp
from scipy.stats import multivariate_normal

import plait


def covariances(rng, *shape, rank=None):
    roots = rng.normal(size=(*shape, rank or shape[-1]))
    return roots @ roots.mT


def system(rng, items=3, steps=5, n=2, d=3, varies=False, missing=0.3, rank=None):
    by_step, between = ((items, steps), (items, steps - 1)) if varies else ((), ())
    seen = np.where(rng.random((items, steps, n)) < missing, np.nan, rng.normal(size=(items, steps, n)))
    dynamics = 0.5 * rng.normal(size=(*between, d, d)), covariances(rng, *between, d, rank=rank)
    start = rng.normal(size=(*by_step[:1], d)), covariances(rng, *by_step[:1], d, rank=rank)
    return [seen, *dynamics, rng.normal(size=(*by_step, n, d)), covariances(rng, *by_step, n), *start]


def dense(arrays, item, length, seen_up_to=None):
    """The log-likelihood, and the mean and covariance of all states end to end."""
    seen, mean, first = (
        arrays[0][item, :length].copy(),
        *(a[item] if a.ndim > k else a for k, a in enumerate(arrays[5:], 1)),
    )
    a, q, c, r = (matrix[item] if matrix.ndim == 4 else [matrix] * length for matrix in arrays[1:5])
    d, seen[seen_up_to or length :] = len(mean), np.nan
    steps = np.eye(length * d)
    for t in range(1, length):
        steps[t * d : (t + 1) * d, (t - 1) * d : t * d] = -a[t - 1]
    spread, kept = np.linalg.inv(steps), ~np.isnan(seen.ravel())
    means, prior = spread[:, :d] @ mean, spread @ block_diag(first, *q[: length - 1]) @ spread.T
    emission, values = block_diag(*c[:length])[kept], seen.ravel()[kept]
    total = emission @ prior @ emission.T + block_diag(*r[:length])[np.ix_(kept, kept)]
    gain = prior @ emission.T @ np.linalg.inv(total)
    log_z = multivariate_normal.logpdf(values, emission @ means, total) if kept.any() else 0.0
    posterior = (prior - gain @ emission @ prior).reshape(length, d, length, d)
    return log_z, (means + gain @ (values - emission @ means)).reshape(length, d), posterior


@pytest.mark.parametrize("rank", [None, 1])
@pytest.mark.parametrize(
    ("varies", "steps", "missing"), [(False, 5, 0.3), (True, 5, 0.3), (False, 90, 0), (False, 90, 0.01)]
)
@pytest.mark.parametrize("seed", range(3))
def test_it_is_the_conditional_gaussian(seed, varies, steps, missing, rank):
    arrays, lengths = (
        system(np.random.default_rng(seed), 4, steps, varies=varies, missing=missing, rank=rank),
        [steps, steps, 1, 0],
    )
    arrays[1] *= 1 if varies else 0.8 / np.abs(np.linalg.eigvals(arrays[1])).max()
    chain = plait.GaussianChain(*arrays, lengths)
    assert chain.log_partition[3] == 0 and not chain.means[3].any() and not chain.covariances[2, 1:].any()
    for item, length in enumerate(lengths[:3]):
        (log_z, means, joint), t = dense(arrays, item, length), np.arange(length)
        assert_allclose(chain.log_partition[item], log_z, atol=1e-8)
        assert_allclose(chain.means[item, :length], means, atol=1e-7)
        assert_allclose(chain.covariances[item, :length], joint[t, :, t], atol=1e-7)
        assert_allclose(chain.cross_covariances[item, : length - 1], joint[t[1:], :, t[:-1]], atol=1e-7)
        _, means, joint = dense(arrays, item, length, seen_up_to=(at := length // 2) + 1)
        assert_allclose(chain.filtered_means[item, at], means[at], atol=1e-7)
        assert_allclose(chain.filtered_covariances[item, at], joint[at, :, at], atol=1e-7)


def test_an_item_is_the_same_alone(rng):
    seen, *others = system(rng)
    together, alone = plait.GaussianChain(seen, *others, [5, 3, 5]), plait.GaussianChain(seen[1:2, :3], *others)
    assert_array_equal(together.means[1, :3], alone.means[0])


@pytest.mark.parametrize("has_gaps", [False, True])
def test_items_that_share_their_gains_are_the_same_alone(rng, has_gaps):
    (seen, *others), starts = system(rng, 45, missing=0), rng.normal(size=(45, 3))
    if has_gaps:
        seen[:, 1, 0], seen[37:, 3] = np.nan, np.nan
    together = plait.GaussianChain(seen, *others[:4], starts, others[5], [2, 0] + [5] * 40 + [4] * 3)
    for item, length in enumerate(together.lengths):
        alone = plait.GaussianChain(seen[[item]], *others[:4], starts[item], others[5], [length])
        for name in ("log_partition", "means", "covariances", "filtered_means", "filtered_covariances"):
            assert_allclose(getattr(together, name)[item], getattr(alone, name)[0], rtol=1e-11, atol=1e-12)


@pytest.mark.parametrize("copies", [1, 40])
def test_samples_are_whole_paths(rng, copies):
    arrays = system(rng, 1, 3, d=2)
    chain = plait.GaussianChain(arrays[0].repeat(copies, axis=0), *arrays[1:])
    paths, (_, means, joint) = chain.sample(6_000 // copies, seed=0).reshape(-1, 6), dense(arrays, 0, 3)
    white = np.linalg.solve(np.linalg.cholesky(joint.reshape(6, 6)), (paths - means.ravel()).T)
    assert_allclose(white @ white.T / 6_000, np.eye(6), atol=0.07)


def test_a_forecast_is_smoothing_past_the_end(rng):
    seen, *others = system(rng)
    ahead = plait.GaussianChain(seen, *others, [2, 2, 0]).forecast(3)
    seen[:, 2:], seen[2] = np.nan, np.nan
    whole, own = plait.GaussianChain(seen, *others), (np.arange(3)[:, None], np.add.outer([2, 2, 0], range(3)))
    assert_allclose(ahead.means, whole.means[own] @ others[2].T, atol=1e-10)
    assert_allclose(ahead.covariances, others[2] @ whole.covariances[own] @ others[2].T + others[3], atol=1e-10)


def test_no_process_noise_and_a_vast_prior_over_a_long_series(rng):
    steps = 100_000
    line = (3 + 0.01 * np.arange(steps) + rng.normal(size=steps))[None, :, None]
    chain = plait.GaussianChain(line, [[1, 1], [0, 1]], np.zeros((2, 2)), [[1, 0]], [[1]], [0, 0], 1e12 * np.eye(2))
    for covariances in (chain.covariances, chain.filtered_covariances):
        assert_array_equal(covariances, covariances.mT)
        assert (np.linalg.det(covariances) > 0).all() and (covariances[..., 0, 0] > 0).all()
    fit, covariance = np.polyfit(np.arange(steps), line.ravel(), 1, cov="unscaled")
    assert_allclose(chain.means[0, 0], fit[::-1], rtol=1e-6)
    assert_allclose(chain.covariances[0, 0], covariance[::-1, ::-1], rtol=1e-6)


@pytest.mark.parametrize(("varies", "missing"), [(False, 0), (False, 0.3), (True, 0.3)])
def test_the_likelihood_has_gradients(rng, varies, missing):
    torch = pytest.importorskip("torch")
    seen, *others = (torch.tensor(array) for array in system(rng, varies=varies, missing=missing))

    def log_z(y, a, q, c, r, mean, first):
        return plait.GaussianChain(
            y + 0 * seen, a, q @ q.mT, c, r @ r.mT, mean, first @ first.mT, [5, 2, 0]
        ).log_partition

    assert torch.autograd.gradcheck(
        log_z, [tensor.requires_grad_() for tensor in (seen.nan_to_num(), *others)], fast_mode=True
    )


@pytest.mark.parametrize(
    ("place", "value", "cause"),
    [
        (2, [[1, 0.5], [0, 1]], r"transition_cov is not symmetric: \[0, 1\]"),
        (6, [[[1, 2], [2, 1]]], r"initial_cov\[0\] is not positive semi-definite"),
        (0, [[[0, np.inf]]], r"observations\[0, 0, 1\] is inf"),
        (1, np.zeros((3, 2, 2)), "transition must have shape"),
        (4, np.zeros((2, 2)), r"observations\[0, 0\].* no density"),
    ],
)
def test_a_fault_is_located(place, value, cause):
    arrays = [np.zeros((1, 1, 2)), np.eye(2), np.eye(2), np.ones((2, 2)), np.eye(2), [0, 0], np.eye(2)]
    with pytest.raises(ValueError, match=cause):
        plait.GaussianChain(*arrays[:place], value, *arrays[place + 1 :]).log_partition  # noqa: B018


def test_as_a_factor_beside_regimes_that_choose_its_sensor(rng):
    values, sensors, switch = rng.normal(size=6), rng.normal(size=(2, 3)), rng.normal(size=(2, 2))
    prior = [np.zeros((1, 6, 0)), 0.8 * np.eye(2), np.eye(2), np.zeros((0, 2)), np.zeros((0, 0)), np.ones(2), np.eye(2)]
    states, regimes = plait.GaussianChain(*prior), plait.Chain(np.zeros((1, 6, 2)), switch)
    errors = sensors - values[:, None, None] * [0, 0, 1]
    table = -(errors[..., None] * errors[..., None, :]).reshape(1, 6, 2, 9) / 2
    graph = plait.FactorGraph(states, regimes, plait.Table(table, regimes.variables, states.variables))

    def given(path):
        seen, emission = (values - sensors[path, 2])[None, :, None], sensors[None, path, None, :2]
        chain = plait.GaussianChain(seen, *prior[1:3], emission, [[1]], *prior[5:])
        return chain, chain.log_partition[0] + 3 * np.log(2 * np.pi) + switch[path[:-1], path[1:]].sum()

    q, (chain, score) = plait.mean_field(graph.observe(regimes, [path := [0, 1, 1, 0, 0, 1]])), given(path)
    assert_allclose(q.log_partition, score)
    assert_allclose(q.means(states), chain.means)
    assert_allclose(q.variances(states), chain.covariances, atol=1e-12)
    bounds = [plait.mean_field(graph, rounds, 0.0).log_partition[0] for rounds in range(1, 8)]
    assert (np.diff(bounds) > -1e-12).all()
    assert (
        bounds[-1] < logsumexp([given(list(path))[1] for path in itertools.product([0, 1], repeat=6)]) < bounds[-1] + 2
    )
    with pytest.raises(ValueError, match="in mean_field"):
        plait.belief_propagation(graph)


def test_a_state_that_overflows_is_an_error_and_not_nan():
    with pytest.raises(ValueError, match="overflows"):
        plait.GaussianChain(np.full((1, 900, 1), np.nan), [[2]], [[1]], [[1]], [[1]], [0], [[1]]).covariances  # noqa: B018
