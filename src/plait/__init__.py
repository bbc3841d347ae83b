"""Variational inference in structured models, where a dynamic program is just a factor."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from plait.errors import InputError as InputError
    from plait.factors.all_on import AllOn as AllOn
    from plait.factors.chain import Chain as Chain
    from plait.factors.dependency_tree import DependencyTree as DependencyTree
    from plait.factors.fertility import AtMostOne as AtMostOne
    from plait.factors.fertility import ExactlyOne as ExactlyOne
    from plait.factors.fertility import Fertility as Fertility
    from plait.factors.gaussian_chain import GaussianChain as GaussianChain
    from plait.factors.itg import ITG as ITG
    from plait.factors.latent_chain import LatentChain as LatentChain
    from plait.factors.lattices import CTC as CTC
    from plait.factors.lattices import EditAlignment as EditAlignment
    from plait.factors.projections import GreaterThan as GreaterThan
    from plait.factors.projections import Linear as Linear
    from plait.factors.projections import Probit as Probit
    from plait.factors.semi_markov import SemiMarkov as SemiMarkov
    from plait.factors.spans.cfg import CFG as CFG
    from plait.factors.spans.span_tree import SpanTree as SpanTree
    from plait.factors.table import Table as Table
    from plait.formats.comparison import score as score
    from plait.graph.factor_graph import FactorGraph as FactorGraph
    from plait.graph.gaussians import Gaussians as Gaussians
    from plait.graph.structure import Structure as Structure
    from plait.graph.variables import Booleans as Booleans
    from plait.graph.variables import Variables as Variables
    from plait.inference.belief_propagation import belief_propagation as belief_propagation
    from plait.inference.dual_decomposition import dual_decomposition as dual_decomposition
    from plait.inference.exact import exact as exact
    from plait.inference.exact import exact_map as exact_map
    from plait.inference.expectation_propagation import expectation_propagation as expectation_propagation
    from plait.inference.gibbs import gibbs as gibbs
    from plait.inference.icm import icm as icm
    from plait.inference.marginal_map import marginal_map as marginal_map
    from plait.inference.max_product import max_product as max_product
    from plait.inference.mean_field import mean_field as mean_field
    from plait.inference.tree_reweighted import tree_reweighted as tree_reweighted
    from plait.kernels.shards import set_cluster as set_cluster
    from plait.kernels.threads import set_threads as set_threads
    from plait.learning.likelihood import Lesson as Lesson
    from plait.learning.settings import Training as Training
    from plait.learning.training import learn as learn
    from plait.learning.weights import Weights as Weights
    from plait.networks.grid import DenseGrid as DenseGrid
    from plait.networks.grid import GaussianKernel as GaussianKernel
    from plait.networks.grid import Grid as Grid
    from plait.networks.markov_network import MarkovNetwork as MarkovNetwork
    from plait.tasks import load as load
    from plait.tasks.crf import CRF as CRF
    from plait.tasks.cross_validation import cross_validate as cross_validate

# Names are imported on first use, so that `plait --help` does not wait for Numba.
_HOMES = {
    "AllOn": "factors.all_on",
    "AtMostOne": "factors.fertility",
    "Booleans": "graph.variables",
    "CFG": "factors.spans.cfg",
    "CRF": "tasks.crf",
    "CTC": "factors.lattices",
    "Chain": "factors.chain",
    "DenseGrid": "networks.grid",
    "DependencyTree": "factors.dependency_tree",
    "EditAlignment": "factors.lattices",
    "ExactlyOne": "factors.fertility",
    "FactorGraph": "graph.factor_graph",
    "Fertility": "factors.fertility",
    "GaussianChain": "factors.gaussian_chain",
    "GaussianKernel": "networks.grid",
    "Gaussians": "graph.gaussians",
    "GreaterThan": "factors.projections",
    "Grid": "networks.grid",
    "ITG": "factors.itg",
    "InputError": "errors",
    "LatentChain": "factors.latent_chain",
    "Lesson": "learning.likelihood",
    "Linear": "factors.projections",
    "MarkovNetwork": "networks.markov_network",
    "Probit": "factors.projections",
    "SemiMarkov": "factors.semi_markov",
    "SpanTree": "factors.spans.span_tree",
    "Structure": "graph.structure",
    "Table": "factors.table",
    "Training": "learning.settings",
    "Variables": "graph.variables",
    "Weights": "learning.weights",
    "belief_propagation": "inference.belief_propagation",
    "cross_validate": "tasks.cross_validation",
    "dual_decomposition": "inference.dual_decomposition",
    "exact": "inference.exact",
    "exact_map": "inference.exact",
    "expectation_propagation": "inference.expectation_propagation",
    "gibbs": "inference.gibbs",
    "icm": "inference.icm",
    "learn": "learning.training",
    "load": "tasks",
    "marginal_map": "inference.marginal_map",
    "max_product": "inference.max_product",
    "mean_field": "inference.mean_field",
    "score": "formats.comparison",
    "set_cluster": "kernels.shards",
    "set_threads": "kernels.threads",
    "tree_reweighted": "inference.tree_reweighted",
}
# `import *` must work without the extra that CRF needs.
__all__ = [name for name in _HOMES if name != "CRF"]


def __getattr__(name: str) -> Any:
    if name in ("tasks", "nn", "protocol", "testing"):
        return import_module(f"plait.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'plait' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"plait.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return [*__all__, "nn", "tasks"]
