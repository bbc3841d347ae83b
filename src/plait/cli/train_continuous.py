"""`plait train`, for the models of measurements."""

from collections.abc import Callable
from typing import Annotated, Any, Literal

from typer import Argument, Option

import plait
from plait.cli import options
from plait.cli.display import note, progress_bar
from plait.formats import outputs

_Table = Annotated[str, Argument(metavar="CSV", help="Numbers, with or without a header. An empty cell is missing.")]
_Output = Annotated[str, Option("--output", "-o", metavar="MODEL", help="Where to save the model.", show_default=False)]
_Columns = Annotated[
    list[str] | None, Option("--column", metavar="NAME", help="One to read; repeatable. By default all.")
]
_Series = Annotated[str | None, Option(metavar="NAME", help="A column that says which series each row is in.")]
_Covariance = Annotated[Literal["full", "diagonal", "tied"], Option(help="Tied is one for all.")]
_Epochs = Annotated[int | None, Option(min=1, help="The most iterations of EM.")]
_Restarts = Annotated[int, Option(min=1, help="How many starts to take the best of.")]
_Seed = Annotated[int, Option(min=0, help="Chooses the start.")]
_States = Annotated[int | None, Option(min=1, max=200, metavar="D", help="The state's size. By default that of a row.")]


def _fit(build: Callable[..., Any], table: str, output: str, epochs: int | None, seed: int, **settings: Any) -> None:
    options.check_output(output, outputs.MODEL, table)
    with progress_bar() as progress:
        model = build(random_state=seed, **options.given(max_iter=epochs, **settings)).fit(table, None, progress)
    model.save(output)
    note(f"saved {output}: {model.n_iter_} iterations, and a log-likelihood of {model.objectives_[-1]:.4f} a row")


def mixture(
    table: _Table,
    output: _Output,
    components: Annotated[int, Option(min=1, max=2_000, metavar="K", help="With vb, the most.")] = 2,
    covariance: _Covariance = "full",
    estimator: Annotated[Literal["em", "vb"], Option(help="EM, or variational Bayes.")] = "em",
    columns: _Columns = None,
    epochs: _Epochs = None,
    restarts: _Restarts = 3,
    seed: _Seed = 0,
    threads: options.Threads = None,
    cluster: options.Cluster = None,
    *,
    reading: dict[str, Any],
) -> None:
    """A mixture of Gaussians, which clusters the rows of a table."""
    own = {"n_components": components, "covariance_type": covariance, "estimator": estimator}
    _fit(
        plait.tasks.GaussianMixture,
        table,
        output,
        epochs,
        seed,
        columns=columns,
        reading=reading,
        n_init=restarts,
        **own,
    )


def gaussian_hmm(
    table: _Table,
    output: _Output,
    states: Annotated[int, Option(min=1, max=2_000, metavar="K", help="How many.")] = 2,
    covariance: _Covariance = "full",
    columns: _Columns = None,
    series: _Series = None,
    epochs: _Epochs = None,
    restarts: _Restarts = 3,
    seed: _Seed = 0,
    threads: options.Threads = None,
    cluster: options.Cluster = None,
    *,
    reading: dict[str, Any],
) -> None:
    """A hidden Markov model of a series of measurements."""
    own = {"n_components": states, "covariance_type": covariance, "n_init": restarts}
    _fit(plait.tasks.GaussianHMM, table, output, epochs, seed, columns=columns, reading=reading, series=series, **own)


def linear_system(
    table: _Table,
    output: _Output,
    states: _States = None,
    local_level: Annotated[
        bool, Option("--local-level", help="Each column is a random walk, seen with noise.")
    ] = False,
    columns: _Columns = None,
    series: _Series = None,
    epochs: _Epochs = None,
    seed: _Seed = 0,
    threads: options.Threads = None,
    cluster: options.Cluster = None,
    *,
    reading: dict[str, Any],
) -> None:
    """A Kalman smoother with learnt matrices, which removes noise, fills gaps and forecasts."""
    own = {"n_states": states, "local_level": local_level}
    _fit(plait.tasks.LinearSystem, table, output, epochs, seed, columns=columns, reading=reading, series=series, **own)


def switching_system(
    table: _Table,
    output: _Output,
    regimes: Annotated[int, Option(min=1, max=50, metavar="M", help="How many.")] = 2,
    states: _States = None,
    columns: _Columns = None,
    series: _Series = None,
    epochs: _Epochs = None,
    restarts: _Restarts = 1,
    seed: _Seed = 0,
    threads: options.Threads = None,
    cluster: options.Cluster = None,
    *,
    reading: dict[str, Any],
) -> None:
    """Linear systems that take turns, for a series whose dynamics change."""
    own = {"n_regimes": regimes, "n_states": states, "n_init": restarts}
    _fit(
        plait.tasks.SwitchingSystem, table, output, epochs, seed, columns=columns, reading=reading, series=series, **own
    )


COMMANDS: list[Callable[..., None]] = [mixture, gaussian_hmm, linear_system, switching_system]
