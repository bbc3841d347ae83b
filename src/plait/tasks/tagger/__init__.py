"""A label for each word of a file of columns."""

from plait.tasks.tagger.model import Tagger as Tagger
