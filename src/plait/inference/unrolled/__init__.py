"""Gradients through the very rounds that an algorithm ran (Stoyanov, Ropson and Eisner 2011; Domke 2013).

The kernels keep no record. So when a gradient is asked for, the same updates are made again in PyTorch, straight from
their equations, and checked against the kernels' marginals.
"""
