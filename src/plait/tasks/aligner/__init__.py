"""Word alignment."""

from plait.tasks.aligner.model import Aligner as Aligner
