"""The linear chain: its class, then its kernels."""

from plait.factors.chain.structure import Chain

__all__ = ["Chain"]
