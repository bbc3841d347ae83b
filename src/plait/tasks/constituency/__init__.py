"""Constituency parsing."""

from plait.tasks.constituency.model import ConstituencyParser as ConstituencyParser
