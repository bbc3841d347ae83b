"""Intents and slots."""

from plait.tasks.intent.model import IntentModel as IntentModel
