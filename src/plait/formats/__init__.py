"""Readers and writers, and the metrics that go with them."""
