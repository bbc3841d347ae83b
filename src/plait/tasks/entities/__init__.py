from plait.tasks.entities.model import EntityRecognizer

__all__ = ["EntityRecognizer"]
