"""The registry's reader, as each task calls it."""

from plait.data.formats import read
from plait.data.marks import Marks
from plait.data.options import ReadOptions
from plait.tasks.labels.teaching import combined


def read_annotated(source, tag_names=()):
    return read(source, ReadOptions("spans", tag_names=tag_names, combine=combined))


def read_texts(source, whole=False):
    return read(source, ReadOptions("spans", gold=False, whole=whole))


def read_labelled(source):
    return read(source, ReadOptions("intent", combine=combined))


def read_to_predict(source, keep=False):
    return read(source, ReadOptions("intent", gold=False, keep=keep, marks=Marks.for_keeping()))


def read_columns(source, **options):
    return list(read(source, ReadOptions("columns", **options)))


def rows_of(doc):
    return list(map(list, zip(*doc.columns.values())))
