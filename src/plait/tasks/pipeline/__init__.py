"""From running text to full CoNLL-U."""

from plait.tasks.pipeline.model import Pipeline as Pipeline
