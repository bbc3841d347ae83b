import json
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from corpora import as_people_save_it, measurements, write
from hmmlearn import hmm
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats
from sklearn import clone, mixture
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import plait
from plait.tasks import GaussianHMM, GaussianMixture, LinearSystem, SwitchingSystem

KINDS = {"full": np.tile(np.eye(2), (3, 1, 1)), "diag": np.ones((3, 2)), "tied": np.eye(2)}
MODELS = [GaussianMixture(2), GaussianHMM(2), LinearSystem(max_iter=9, tol=0), SwitchingSystem(max_iter=3, tol=0)]


def blobs(rng, rows=300, missing=0.0):
    labels = rng.integers(3, size=rows // 10).repeat(10)
    values = np.array([[0, 0], [6, 1], [2, 7]])[labels] + rng.normal(size=(rows, 2)) @ [[1, 0.5], [0, 1]]
    return np.where(rng.random(values.shape) < missing, np.nan, values)


def never_falls(model):
    return len(model.objectives_) > 2 and (np.diff(model.objectives_) > -1e-9).all()


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("kind", KINDS)
def test_a_mixture_takes_the_steps_of_scikit_learn(rng, kind):
    X = blobs(rng)
    start = {"weights_init": np.full(3, 1 / 3), "means_init": X[::100], "max_iter": 4, "tol": 0, "reg_covar": 1e-3}
    ours = GaussianMixture(3, kind, covariances_init=KINDS[kind], **start).fit(X)
    theirs = mixture.GaussianMixture(3, covariance_type=kind, precisions_init=KINDS[kind], **start).fit(X)
    assert_allclose(ours.covariances_, theirs.covariances_)
    for method in ("score_samples", "predict_proba", "bic"):
        assert_allclose(getattr(ours, method)(X), getattr(theirs, method)(X), atol=1e-9)


def test_an_hmm_takes_the_steps_of_hmmlearn(rng):
    X, lengths = blobs(rng), [200, 1, 99]
    theirs = hmm.GaussianHMM(3, "full", 0, covars_prior=0, covars_weight=0, n_iter=3, tol=-np.inf, init_params="")
    start = np.full(3, 1 / 3), np.full((3, 3), 1 / 3), X[::100].copy(), KINDS["full"]
    ours = GaussianHMM(3, "full", 3, 0, 0, 1, 1.0, *start).fit(X, lengths)
    theirs.startprob_, theirs.transmat_, theirs.means_, theirs.covars_ = start
    assert_allclose(ours.score(X, lengths) * len(X), theirs.fit(X, lengths).score(X, lengths))
    assert_array_equal(ours.predict(X, lengths), theirs.predict(X, lengths))


@pytest.mark.parametrize("kind", KINDS)
def test_variational_bayes_empties_what_it_does_not_need(rng, kind):
    model = GaussianMixture(7, kind, "vb", max_iter=1_000, tol=1e-8).fit(X := blobs(rng, 600, 0.05))
    assert never_falls(model)
    assert (model.weights_ < 1e-3).any() and model.score(X) > GaussianMixture(2, kind).fit(X).score(X)


def test_the_elbo_of_one_component_is_the_evidence(rng):
    X = rng.normal(size=(20, 1)) + 3
    model, variance = GaussianMixture(1, estimator="vb", reg_covar=0).fit(X), X.var()
    evidence = stats.multivariate_t.logpdf(X.ravel(), np.full(20, X.mean()), variance * (np.eye(20) + 100), df=1)
    assert_allclose(model.objectives_[-1] * 20, evidence)


@pytest.mark.parametrize("kind", KINDS)
def test_with_missing_values_em_finds_a_maximum(rng, kind):
    X = blobs(rng, missing=0.25)
    model = GaussianMixture(3, kind, max_iter=2_000, tol=1e-13, reg_covar=0).fit(X)
    assert never_falls(model)
    best, own = model.score(X), model.parameters
    for name in ("means", "covariances"):
        for factor in (0.999, 1.001):
            model.parameters = own._replace(**{name: getattr(own, name) * factor})
            assert model.score(X) < best


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("build", [GaussianMixture, GaussianHMM])
def test_more_components_than_values_and_a_constant_column(build, kind):
    model = build(3, kind).fit(X := np.column_stack([[7, 7, 7, 7, 7, 2], np.full(6, 0.1)]))
    assert np.isfinite(model.means_).all() and np.isfinite(model.score(X))
    assert (np.linalg.eigvalsh(model.parameters.components.full) > 0).all()
    assert_allclose(getattr(model, "transmat_", getattr(model, "weights_", None)).sum(axis=-1), 1)


def test_the_units_of_a_column_change_nothing(rng):
    X, units = blobs(rng), np.array([1e-7, 1e6])
    assert_array_equal(GaussianMixture(3).fit_predict(X), GaussianMixture(3).fit_predict(X * units + [1, 1e12]))


def test_left_to_right_zeros_stay_under_a_sparse_prior(rng):
    steps = np.array([[0.5, 0.5, 0], [0, 0.5, 0.5], [0, 0, 1]])
    X = np.repeat([0.0, 5, 10], 20) + rng.normal(size=60)
    model = GaussianHMM(
        3, transmat_prior=0.1, startprob_init=[1, 0, 0], transmat_init=steps, means_init=[[0], [5], [10]]
    )
    assert_array_equal(model.fit(X).transmat_ > 0, steps > 0)
    assert_array_equal(model.predict(X), np.repeat([0, 1, 2], 20))
    assert (np.diff(model.sample(50, 0)[1]) >= 0).all()


def test_a_local_level_has_the_likeliest_variances(rng):
    X = 50 + rng.normal(size=120).cumsum() + 2 * rng.normal(size=120)
    X[30:40] = np.nan
    model = LinearSystem(local_level=True).fit(X)

    def loss(logs):
        q, r = np.exp(logs).reshape(2, 1, 1)
        return -plait.GaussianChain(X[None, :, None], [[1]], q, [[1]], r, *model.parameters[4:6]).log_partition[0]

    found = [model.transition_cov_.item(), model.emission_cov_.item()]
    assert_allclose(found, np.exp(optimize.minimize(loss, [0, 0]).x), rtol=0.01)
    assert (np.diff(model.forecast(X, 5).covariances.ravel()) > 0).all()


def test_a_linear_system_learns_a_rotation_from_series_with_gaps(rng):
    turn, states = 0.95 * np.array([[0.8, -0.6], [0.6, 0.8]]), rng.normal(size=(6, 150, 2))
    for t in range(1, 150):
        states[:, t] += states[:, t - 1] @ turn.T
    X = 10 + states @ rng.normal(size=(2, 3)) + 0.5 * rng.normal(size=(6, 150, 3))
    model = LinearSystem(2, learn_start=True, max_iter=60).fit(np.where(rng.random(X.shape) < 0.2, np.nan, X))
    assert never_falls(model)
    assert_allclose(np.sort(np.linalg.eigvals(model.transition_)), np.sort(np.linalg.eigvals(turn)), atol=0.03)


def test_a_switching_system_finds_regimes_that_differ_only_in_their_dynamics(rng):
    regimes, states = np.arange(600) // 50 % 2, rng.normal(size=(600, 2)) * 0.3
    for t in range(1, 600):
        states[t] += states[t - 1] * [0.95, -0.95]
    X = states[np.arange(600), regimes] + 0.1 * rng.normal(size=600)
    model = SwitchingSystem(max_iter=15, tol=0).fit(X)
    right = [abs((each.predict(X) == regimes).mean() - 0.5) + 0.5 for each in (model, GaussianHMM(2).fit(X))]
    assert never_falls(model)
    assert right[0] > 0.9 > right[1] + 0.1


def test_a_switching_system_with_more_states_than_its_columns_can_show():
    X = np.sqrt(np.tile([4, 3, 6], 2))[:, None] * [1, 2]
    assert np.isfinite(SwitchingSystem(n_states=3, tol=0, max_iter=20).fit(X).score(X))


@pytest.mark.parametrize("model", MODELS, ids=lambda each: each.task)
def test_a_frame_is_read_by_name_and_a_model_is_saved_and_drawn(model, rng, tmp_path):
    frame = pd.DataFrame(blobs(rng, 60, 0.05), columns=["<a>", "b"])
    model = clone(model).fit(frame)
    model.save(tmp_path / "model")
    assert_array_equal(
        plait.load(tmp_path / "model").predict(frame[["b", "<a>"]].assign(c="x")), model.predict(frame.values)
    )
    assert "<a>" in "".join(ElementTree.fromstring(model.to_svg(frame)).itertext())
    assert model.graph(frame).parts


def test_scikit_learn_can_search_a_pipeline(rng):
    steps = make_pipeline(StandardScaler(), GaussianMixture())
    search = GridSearchCV(steps, {"gaussianmixture__n_components": [1, 3]}, cv=2).fit(blobs(rng))
    assert search.best_params_ == {"gaussianmixture__n_components": 3}


@pytest.mark.parametrize("task", [each.task for each in MODELS])
def test_the_commands(command, task):
    more = ["--column", "x", "--column", "y"] if task == "mixture" else ["--series", "run"]
    command("train", task, write("data.csv", text := measurements(40)), "-o", "model", "--epochs", 3, *more)
    lines = command("predict", "model", "data.csv").splitlines()
    assert all(line.startswith(f"{given},") for line, given in zip(lines, text.splitlines(), strict=True))
    assert json.loads(command("evaluate", "model", "data.csv", "--json"))["rows"] == 40
    assert "<svg" in command("draw", "model", "data.csv") and task in command("inspect", "model")
    cause = command("predict", "model", write("bad.csv", "run,x,y\na,1,2\na,3,oops\n"), fails=True)
    assert "bad.csv, line 3: 'oops' in column 'y'" in cause


def test_a_table_as_people_save_it_reads_the_same(tmp_path):
    text = "".join(line.partition(",")[2] + "\n" for line in measurements(30).splitlines())
    model = GaussianMixture(2).fit(clean := write(tmp_path / "clean.csv", text))
    european = write(tmp_path / "european.csv", text.replace(",", ";").replace(".", ","))
    pd.read_csv(clean).to_csv(tmp_path / "indexed.csv")
    with pytest.raises(plait.InputError, match=r"line 3: '1\.120' has a point"):
        model.predict(write(tmp_path / "grouped.csv", "x;y\n0,5;2\n1.120;3\n"))
    stray = write(tmp_path / "stray.csv", text.replace("\n", ",\n") + ",,\n")
    for path in [*as_people_save_it(text, tmp_path, "data.csv"), european, stray, tmp_path / "indexed.csv"]:
        assert_array_equal(GaussianMixture(2).fit(path).means_, model.means_)


def test_a_forecast_adds_rows_and_a_gap_is_filled(command):
    command("train", "linear-system", write("level.csv", "1\n2\n\n4\n5\n"), "--local-level", "-o", "model")
    rows = [line.split(",") for line in command("predict", "model", "level.csv", "--forecast", 2).splitlines()]
    assert_allclose([float(row[1]) for row in rows], [1, 2, 3, 4, 5, 5, 5], atol=0.05)


def test_a_regime_whose_emission_shrinks_to_nothing_is_still_fitted():
    rng = np.random.default_rng(1)
    rows = (rng.normal(size=(150, 2)).cumsum(0) + 1000) * 1e-3
    rows[rng.random(rows.shape) < 0.1] = np.nan
    model = plait.tasks.SwitchingSystem(3, 2, max_iter=12).fit(rows)
    assert np.isfinite(model.score(rows))
    assert np.diff(model.objectives_).min() > -1e-6
