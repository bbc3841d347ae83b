"""`plait infer`."""

import math
from typing import Annotated, Any, Literal

from typer import Argument, Option

import plait
from plait.cli import options
from plait.cli.display import note
from plait.data import outputs
from plait.data.files import source_name, writing
from plait.errors import InputError

Method = Literal["exact", "bp", "mean-field", "trw", "gibbs", "icm", "max-product", "dual"]


def infer(
    model: Annotated[str, Argument(metavar="MODEL", help="A UAI file: MARKOV or BAYES.", show_default=False)],
    task: Annotated[
        Literal["MAR", "PR", "MAP", "MPE", "MMAP"],
        Option(case_sensitive=False, help="Marginals; log10 Z; the likeliest states; or those of --query alone."),
    ] = "MAR",
    evidence: Annotated[str | None, Option(metavar="FILE", help="Observed states, in UAI form.")] = None,
    query: Annotated[str | None, Option(metavar="FILE", help="For MMAP: a count, then that many variables.")] = None,
    method: Annotated[Method | None, Option(help="By default exact if that fits, else an approximation.")] = None,
    output: options.Output = "-",
    memory: Annotated[int, Option(min=1, metavar="MB", help="The most that exact inference may use.")] = 3_000,
    iterations: Annotated[int, Option(min=1, help="The most iterations, or the sweeps of gibbs.")] = 1_000,
    seed: Annotated[int, Option(min=0, help="For gibbs.")] = 0,
    threads: options.Threads = None,
) -> None:
    """Answer a question about a Markov or Bayesian network, in the formats of the UAI competition."""
    from plait.data import uai
    from plait.networks.methods import solve, solve_query

    options.check_output(output, outputs.PLAIN, model, evidence, query)
    if (task == "MMAP") != (query is not None):
        raise InputError("--task MMAP and --query go together")
    network = plait.MarkovNetwork.from_uai(model, evidence)
    how = method, memory * 2**20, iterations, seed
    if query is not None:
        asked = uai.read_query(query, len(network.states))
        found, used, why = solve_query(network, [network[name] for name in asked], *how)
        note(f"method: {used}" + (f" ({why})" if why else ""))
        if found is None:
            raise InputError(_impossible(evidence, used), source_name(evidence or model))
        with writing(output) as out:
            out.write(uai.query_answer(dict(zip(asked, found))))
        return
    result, used, why = solve(network, "MAP" if task == "MPE" else task, *how)
    note(f"method: {used}{_progress(result, used)}" + (f" ({why})" if why else ""))
    states = list(network.decode(result).values())
    if states[0] is None:
        cause = _impossible(evidence, used)
        if task != "PR":
            raise InputError(cause, source_name(evidence or model))
        note(cause)
    if task == "MAR":
        answer = uai.marginals_answer(network.marginals(result).values())
    elif task == "PR":
        answer = uai.partition_answer(result.log_partition[0])
    else:
        answer = uai.assignment_answer(states, task)
        score = plait.exact(network.given(dict(enumerate(states)))).log_partition[0]
        bound = f", and none has more than {result.bound[0] / math.log(10):.6f}" if used == "dual" else ""
        note(f"this configuration has a log10 weight of {score / math.log(10):.6f}{bound}")
    with writing(output) as out:
        out.write(answer)


def _impossible(evidence: str | None, method: str) -> str:
    cause = "the evidence has probability zero" if evidence else "every configuration has probability zero"
    return cause if method == "exact" else f"{method} found no possible configuration; it may be that {cause}"


def _progress(result: Any, method: str) -> str:
    if method == "exact":
        return ""
    how = "converged" if result.converged[0] else "did not converge"
    diagnostic = f", R-hat {result.r_hat[0]:.2f}" if method == "gibbs" else ""
    return f", {how} in {result.iterations[0]:,} iterations{diagnostic}"
