"""Dependency trees: their class, then kernels for each kind of tree."""

from plait.factors.dependency_tree.structure import DependencyTree

__all__ = ["DependencyTree"]
