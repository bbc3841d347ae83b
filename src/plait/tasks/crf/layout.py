"""Pickles of released versions name these classes, by this path."""

from plait.store.migrate import PickledLayout

Layout = WeightLayout = PickledLayout
