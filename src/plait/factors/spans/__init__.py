"""Structures over the labelled spans of a sentence: `SpanTree` scores spans alone, and `CFG` also scores rules."""
