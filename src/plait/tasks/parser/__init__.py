"""Dependency parsing."""

from plait.tasks.parser.model import Parser as Parser
