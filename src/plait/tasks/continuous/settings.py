"""The settings of the models of measurements. They stand apart for the reason that those of text do."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from plait.tasks.base.options import Flag
from plait.tasks.base.settings import Settings

Covariance = Annotated[Literal["full", "diag", "diagonal", "tied"], Flag("Tied is one for all.", name="--covariance")]
Columns = Annotated[Any, Flag("One to read; repeatable. By default all.", "NAME", "--column", repeats=True)]
Series = Annotated[str | None, Flag("A column that says which series each row is in.", "NAME")]
Iterations = Annotated[int, Flag("The most iterations of EM.", name="--epochs", min=1)]
Seed = Annotated[int | None, Flag("Chooses the start.", name="--seed", min=0)]
Restarts = Annotated[int, Flag("How many starts to take the best of.", name="--restarts", min=1, default=3)]
States = Annotated[int | None, Flag("The state's size. By default that of a row.", "D", "--states", 1, 200)]


class ContinuousSettings(Settings):
    training_data = "Numbers, with or without a header. An empty cell is missing."
    # Every model has these, each at its own place among its arguments.
    max_iter: int
    tol: float
    random_state: int | None
    columns: Any
    series: str | None
    reading: Mapping[str, Any] | None


@dataclass(eq=False)
class MixtureSettings(ContinuousSettings):
    """A mixture of Gaussians, which clusters the rows of a table."""

    n_components: Annotated[int, Flag("With vb, the most.", "K", "--components", 1, 2_000, default=2)] = 1
    covariance_type: Covariance = "full"
    estimator: Annotated[Literal["em", "vb"], Flag("EM, or variational Bayes.")] = "em"
    max_iter: Iterations = 500
    tol: float = 1e-6
    reg_covar: float | None = None
    n_init: Restarts = 1
    weight_prior: float | None = None
    weights_init: Any = None
    means_init: Any = None
    covariances_init: Any = None
    random_state: Seed = 0
    columns: Columns = None
    reading: Mapping[str, Any] | None = None

    task = "mixture"
    series = None


@dataclass(eq=False)
class GaussianHMMSettings(ContinuousSettings):
    """A hidden Markov model of a series of measurements."""

    n_components: Annotated[int, Flag("How many.", "K", "--states", 1, 2_000, default=2)] = 1
    covariance_type: Covariance = "full"
    max_iter: Iterations = 200
    tol: float = 1e-5
    reg_covar: float | None = None
    n_init: Restarts = 1
    transmat_prior: float = 1.0
    startprob_init: Any = None
    transmat_init: Any = None
    means_init: Any = None
    covariances_init: Any = None
    random_state: Seed = 0
    columns: Columns = None
    series: Series = None
    reading: Mapping[str, Any] | None = None

    task = "gaussian-hmm"


@dataclass(eq=False)
class LinearSystemSettings(ContinuousSettings):
    """A Kalman smoother with learnt matrices, which removes noise, fills gaps and forecasts."""

    n_states: States = None
    transition: Any = None
    transition_cov: Any = None
    emission: Any = None
    emission_cov: Any = None
    initial_mean: Any = None
    initial_cov: Any = None
    offset: Any = None
    fixed: Sequence[str] = ()
    learn_start: bool = False
    local_level: Annotated[bool, Flag("Each column is a random walk, seen with noise.")] = False
    max_iter: Iterations = 1_000
    tol: float = 1e-9
    random_state: Seed = 0
    columns: Columns = None
    series: Series = None
    reading: Mapping[str, Any] | None = None

    task = "linear-system"


@dataclass(eq=False)
class SwitchingSystemSettings(ContinuousSettings):
    """Linear systems that take turns, for a series whose dynamics change."""

    n_regimes: Annotated[int, Flag("How many.", "M", "--regimes", 1, 50)] = 2
    n_states: States = None
    init: Mapping[str, Any] | None = None
    fixed: Any = ()
    max_iter: Iterations = 100
    tol: float = 1e-5
    n_init: Annotated[int, Flag("How many starts to take the best of.", name="--restarts", min=1)] = 1
    random_state: Seed = 0
    columns: Columns = None
    series: Series = None
    reading: Mapping[str, Any] | None = None

    task = "switching-system"
