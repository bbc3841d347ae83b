"""Dependency parsing of a sentence together with its translation."""

from plait.tasks.bilingual.model import BilingualParser as BilingualParser
