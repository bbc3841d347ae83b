"""Tagging by a hidden Markov model."""

from plait.tasks.hmm.model import HMM as HMM
