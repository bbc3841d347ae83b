"""Gaussian models and expectation propagation, on simulated data and on the Nile's flow."""

import harness  # isort: skip
import copy
import itertools
import os
import time
import warnings
from functools import partial

import numpy as np
from harness import best_times, table
from scipy.special import logsumexp

import plait
from plait.tasks import GaussianHMM, GaussianMixture, LinearSystem, SwitchingSystem

warnings.simplefilter("ignore")
rng = np.random.default_rng(0)


def their_smoother(values, transition, noise, emission, emission_cov, mean, covariance):
    from statsmodels.tsa.statespace import kalman_smoother

    smoother = kalman_smoother.KalmanSmoother(*emission.shape)
    smoother.bind(values)
    matrices = {"transition": transition, "state_cov": noise, "design": emission, "obs_cov": emission_cov}
    for name, each in (matrices | {"selection": np.eye(len(mean))}).items():
        smoother[name] = each
    smoother.initialize_known(mean, covariance)
    return smoother.smooth(kalman_smoother.SMOOTHER_STATE | kalman_smoother.SMOOTHER_STATE_COV)


def nile(data, scratch):
    from statsmodels.datasets import nile

    flow = nile.load().data[["volume"]].to_numpy()
    model = LinearSystem(local_level=True).fit(flow)
    gap = np.abs(their_smoother(flow.copy(), *model.parameters[:6]).smoothed_state.T - model.transform(flow)).max()
    found = zip(
        ("Observation", "Level"), (model.emission_cov_.item(), model.transition_cov_.item()), (15_099.0, 1_469.1)
    )
    rows = [[name, own, theirs, 100 * abs(own / theirs - 1), f"{gap:.0e}"] for name, own, theirs in found]
    table("The Nile's flow", ["Variance", "plait", "Durbin and Koopman", "Gap (%)", "States, from statsmodels'"], rows)


def smoother(data, scratch):
    os.environ["XLA_FLAGS"] = "--xla_cpu_multi_thread_eigen=false intra_op_parallelism_threads=1"
    import jax
    from dynamax.linear_gaussian_ssm.inference import lgssm_smoother, make_lgssm_params
    from pykalman import KalmanFilter

    jax.config.update("jax_enable_x64", True)
    a, q, c, r = 0.95 * np.linalg.qr(rng.normal(size=(4, 4)))[0], 0.1 * np.eye(4), rng.normal(size=(2, 4)), np.eye(2)
    arrays, rows = (a, q, c, r, np.zeros(4), np.eye(4)), []
    one = partial(lgssm_smoother, make_lgssm_params(*map(jax.numpy.array, (*arrays[4:], *arrays[:4]))))
    compiled = jax.jit(jax.vmap(lambda y: (one(y).smoothed_means, one(y).smoothed_covariances)))
    for shape in [(1, 10_000), (256, 200)]:
        values = rng.normal(size=(*shape, 2))

        def ours(values=values):
            chain = plait.GaussianChain(values, *arrays)
            return chain.means, chain.covariances, chain.log_partition

        peers = {
            "statsmodels": lambda values=values: [their_smoother(each, *arrays) for each in values],
            "Dynamax": lambda values=values: jax.block_until_ready(compiled(values)),
        }
        np.testing.assert_allclose(ours()[0], peers["Dynamax"]()[0], atol=1e-6)
        own, *others = best_times(ours, *peers.values(), rounds=3)
        [slow] = best_times(lambda values=values: list(map(KalmanFilter(a, c, q, r).smooth, values)), rounds=1)
        rows.append(["{} × {:,}".format(*shape), 1e3 * own, *(f"{each / own:.1f}×" for each in (*others, slow))])
    table("The Kalman smoother: D=4, N=2", ["Series × steps", "plait (ms)", *peers, "pykalman"], rows)


def em(data, scratch):
    """Ten iterations from the same start, less the cost of one, so that setting up does not count."""
    from hmmlearn import hmm
    from sklearn import mixture

    def compare(name, ours, theirs, values, total):
        short, long, their_short, their_long = best_times(
            *(lambda f=f, n=n: f(n).fit(values) for f in (ours, theirs) for n in (1, 11)), rounds=2
        )
        scores = [f"{ours(11).fit(values).score(values):.6f}", f"{theirs(11).fit(values).score(values) / total:.6f}"]
        return [name, *scores, 100 * (long - short), f"{(their_long - their_short) / (long - short):.1f}×"]

    rows, centres = [], rng.normal(size=(32, 16))
    values = centres[rng.integers(32, size=100_000)] + rng.normal(size=(100_000, 16))
    for kind, unit in [("full", np.tile(np.eye(16), (32, 1, 1))), ("diag", np.ones((32, 16))), ("tied", np.eye(16))]:
        shared = {"covariance_type": kind, "tol": 0, "reg_covar": 1e-6}
        shared |= {"weights_init": np.full(32, 1 / 32), "means_init": values[:32]}
        builders = [
            lambda n, s=shared, u=unit: GaussianMixture(32, max_iter=n, covariances_init=u, **s),
            lambda n, s=shared, u=unit: mixture.GaussianMixture(32, max_iter=n, precisions_init=u, **s),
        ]
        rows.append(compare(f"Mixture, {kind}, against scikit-learn", *builders, values, 1))

    start = [np.full(8, 1 / 8), (np.eye(8) + 1 / 8) / 2, values[:8, :4], np.tile(np.eye(4), (8, 1, 1))]
    series = centres[rng.integers(8, size=10_000).repeat(10), :4] + rng.normal(size=(100_000, 4))

    def their_hmm(n):
        model = hmm.GaussianHMM(8, "full", 0, covars_prior=0, covars_weight=0, n_iter=n, tol=-np.inf, init_params="")
        model.startprob_, model.transmat_, model.means_, model.covars_ = start
        return model.set_params(implementation="scaling")

    named = dict(zip(("startprob_init", "transmat_init", "means_init", "covariances_init"), start))
    ours = partial(GaussianHMM, 8, "full", tol=0, reg_covar=0, **named)
    rows.append(compare("HMM, 8 states, 4 columns, against hmmlearn", ours, their_hmm, series, len(series)))
    table("EM on 100,000 rows", ["", "Log-likelihood", "The peer's", "An iteration (ms)", "Ratio"], rows)


def simulate(truth, count, steps):
    regimes = plait.Chain(np.zeros((count, steps, 2)), np.log(truth["transmat"])).sample(1, rng)[:, 0]
    d, n = truth["emission"].shape[:0:-1]
    states = rng.normal(size=(count, steps, 2, d)) * np.sqrt(truth["transition_cov"].diagonal(axis1=1, axis2=2))
    states[:, 0] = rng.normal(size=(count, 2, d)) * np.sqrt(truth["initial_cov"].diagonal(axis1=1, axis2=2))
    for t in range(1, steps):
        states[:, t] += np.einsum("mij,bmj->bmi", truth["transition"], states[:, t - 1])
    signal = np.take_along_axis(np.einsum("mnd,btmd->btmn", truth["emission"], states), regimes[..., None, None], 2)
    return signal[:, :, 0] + rng.normal(size=(count, steps, n)) * truth["emission_cov"][0, 0, 0] ** 0.5, regimes


def switching_truth(transitions, noises, emission, noise):
    transitions, d, n = np.array(transitions), len(transitions[0]), len(emission)
    stationary = np.divide(noises, 1 - np.abs(np.linalg.eigvals(transitions)).max(axis=1) ** 2)
    own = {"startprob": np.full(2, 0.5), "transmat": 0.9 * np.eye(2) + 0.05, "transition": transitions}
    own |= {
        "transition_cov": np.multiply.outer(noises, np.eye(d)),
        "initial_cov": np.multiply.outer(stationary, np.eye(d)),
    }
    own |= {"emission": np.array([emission] * 2), "emission_cov": np.array([noise * np.eye(n)] * 2)}
    return own | {"initial_mean": np.zeros((2, d)), "offset": np.zeros((2, n))}


def enumerated(truth, values):
    """log Z, and P(regime 1), from every path of regimes."""
    paths = np.array(list(itertools.product([0, 1], repeat=len(values))))
    totals = np.log(0.5 * truth["transmat"][paths[:, :-1], paths[:, 1:]].prod(axis=1))
    for m in range(2):
        names = "transition transition_cov emission emission_cov initial_mean initial_cov".split()  # noqa: SIM905
        seen = np.where(paths[..., None] == m, values, np.nan)
        totals += plait.GaussianChain(seen, *(truth[each][m] for each in names)).log_partition
    return logsumexp(totals), np.exp(totals - logsumexp(totals)) @ paths


def switching(data, scratch):
    def turn(angle):
        return 0.97 * np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])

    rows = []
    for name, truth in {
        "Ghahramani and Hinton's": switching_truth([[[0.99]], [[0.9]]], [1.0, 10.0], [[1.0]], 0.1),
        "Slow and fast rotation": switching_truth([turn(0.15), turn(-0.7)], [0.1, 0.1], np.eye(2), 0.2),
    }.items():
        (train, _), (test, regimes), short = (
            simulate(truth, 10, 200),
            simulate(truth, 10, 200),
            simulate(truth, 50, 10)[0],
        )
        known = SwitchingSystem(init=truth, fixed=list(truth), max_iter=1).fit(train)
        found = [
            each.predict(test) for each in (GaussianHMM(2, n_init=3).fit(train), SwitchingSystem().fit(train), known)
        ]
        right = [100 * max(share, 1 - share) for share in np.mean(np.equal(found, regimes.ravel()), axis=1)]
        log_z, marginals = map(np.array, zip(*(enumerated(truth, each) for each in short)))
        error = np.abs(known.predict_proba(short)[:, 1] - marginals.ravel()).mean()
        rows.append([name, *right, f"{error:.3f}", log_z.mean() - 10 * known.score(short)])
    header = ["", "Gaussian HMM", "Switching, learnt", "Switching, true", "T=10: marginal error", "T=10: log Z - ELBO"]
    table("Regimes found (%)", header, rows)


def products(data, scratch):
    """3 labels with 2 latent states each, T=20. Mean field is over single variables."""
    rows, (items, steps, k) = [], (20, 20, 3)
    for count in range(2, 7):
        scores, transitions = rng.normal(size=(count, items, steps, 2 * k)), rng.normal(size=(count, 2 * k, 2 * k))
        states = np.array([np.add(own, 2 * y) for y in range(k) for own in itertools.product([0, 1], repeat=count)]).T

        def exact(scores=scores, transitions=transitions, states=states):
            both = sum(own[..., at] for own, at in zip(scores, states))
            product = plait.Chain(both, sum(own[np.ix_(at, at)] for own, at in zip(transitions, states)))
            return product.marginals.reshape(items, steps, k, -1).sum(axis=3)

        labels, tables = plait.Variables(np.zeros((items, steps, k))), []
        graph = plait.FactorGraph(*(plait.LatentChain(labels, *each) for each in zip(scores, transitions)))
        for own, transition in zip(scores, transitions):
            latent = plait.Variables(np.zeros((items, steps, 2)))
            tables.append(plait.Table(own.reshape(items, steps, k, 2), labels, latent))
            pairs = labels[:, :-1], latent[:, :-1], labels[:, 1:], latent[:, 1:]
            tables.append(plait.Table(transition.reshape(k, 2, k, 2), *pairs))
        results = (
            plait.expectation_propagation(graph),
            plait.belief_propagation(graph),
            plait.mean_field(plait.FactorGraph(*tables)),
        )
        errors = [f"{np.abs(q.marginals(labels) - exact()).mean():.4f}" for q in results]
        times = best_times(lambda graph=graph: plait.expectation_propagation(graph, 4, 0.0), exact, rounds=3)
        rows.append([count, *errors, *(1e3 * each for each in times)])
    table(
        "A product of latent chains: mean error of a marginal",
        ["Chains", "EP", "BP", "Mean field", "EP, 4 rounds (ms)", "Exact (ms)"],
        rows,
    )


def product_tagger(data, scratch):
    rows = []
    for name, corpus, inputs in [("CoNLL-2000, words alone", "conll2000", [1]), ("mit-movie", "mit-movie", [])]:
        train, test = (data / corpus / f"{part}.txt.gz" for part in ("train", "test"))
        plain, product = (each(inputs=inputs).fit(train) for each in (plait.tasks.Tagger, plait.tasks.ProductTagger))
        times, alone = best_times(*(partial(each.evaluate, test) for each in (plain, product)), rounds=1), []
        for number in range(product.experts):
            one = copy.copy(product)
            one._experts = lambda *given, at=number, whole=product: ([whole._experts(*given)[0][at]], [])
            alone.append(one.evaluate(test)["f1"])
        f1 = [each.evaluate(test)["f1"] for each in (plain, product)]
        rows.append([name, f1[0], max(alone), f1[1], f1[1] - max(alone), f"{times[1] / times[0]:.0f}×"])
    table(
        "A product of taggers: F1",
        ["", "Plain tagger", "Best expert", "Product of 4", "Over the best", "Slower by"],
        rows,
    )


def ratings(data, scratch):
    """200 players and 5,000 matches over 50 days. The peer gets 400 rounds, and plait runs to convergence."""
    import trueskillthroughtime as peer

    strength, days = rng.normal(size=200), np.sort(rng.integers(50, size=5_000))
    pairs = np.array([rng.choice(200, 2, replace=False) for _ in days])
    pairs = np.where((np.diff(strength[pairs]) < rng.normal(size=(len(days), 1)) * 2**0.5), pairs, pairs[:, ::-1])

    def ours():
        keys, places = np.unique(pairs * 50 + days[:, None], return_inverse=True)
        later, places = np.flatnonzero(np.diff(keys // 50) == 0) + 1, places.reshape(pairs.shape)
        skills = plait.Gaussians(0.0, np.where(np.isin(np.arange(len(keys)), later), np.inf, 2.0**2)[None])
        drift = 0.05**2 * (keys[later] - keys[later - 1])[None]
        walks = plait.Linear([1, -1], skills[:, later], skills[:, later - 1], variance=drift)
        wins = plait.GreaterThan(skills[:, places[:, 0]], skills[:, places[:, 1]], variance=2.0)
        q = plait.expectation_propagation(plait.FactorGraph(walks, wins), 2_000, 1e-5)
        return np.column_stack([q.means(skills)[0], q.variances(skills)[0] ** 0.5])

    def theirs(rounds):
        history = peer.History([[[a], [b]] for a, b in pairs.tolist()], times=days.tolist(), sigma=2.0, gamma=0.05)
        history.convergence(1e-6, rounds, verbose=False)
        return np.array(
            [[each.mu, each.sigma] for _, own in sorted(history.learning_curves().items()) for _, each in own]
        )

    start = time.process_time()
    gap, spent = np.abs(ours() - theirs(400)).max(), time.process_time() - start
    [own] = best_times(ours, rounds=2)
    table(
        "Ratings through time",
        ["", "Largest gap", "plait (s)", "Ratio"],
        [["trueskillthroughtime", f"{gap:.4f}", own, f"{spent / own:,.0f}×"]],
    )


if __name__ == "__main__":
    harness.main(nile, smoother, em, switching, products, product_tagger, ratings)
