"""The linear dynamical system."""

from plait.factors.gaussian_chain.structure import GaussianChain as GaussianChain
