"""Carrying labels from a text to its translation, across the links between their words."""

from plait.tasks.projection.documents import project as project
from plait.tasks.projection.labels import project_tags as project_tags
