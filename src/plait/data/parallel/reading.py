"""`DocPair`s from whichever form they are in."""

import itertools
import re
from collections.abc import Iterator
from typing import Any

from plait.data.files import Source, extension, is_path, source_name
from plait.data.given import as_inputs
from plait.data.location import SourceLocation
from plait.data.options import ReadOptions
from plait.data.parallel.bitext import Rows, given_pair, read_bitext, read_parallel_texts
from plait.data.parallel.links import add_links, read_pharaoh
from plait.data.parallel.pair import DocPair
from plait.data.parallel.treebanks import given_trees, read_parallel_treebank, read_tree_rows
from plait.data.records import read_records
from plait.errors import InputError

# Of words alone, of dependencies, and of constituents.
PAIR_LAYERS = ("pairs", "dependency pairs", "tree pairs")

_TWO_TREES = re.compile(r" *\(\S* ?\([^\t]*\)\) *\t *\(\S* ?\([^\t]*\)\) *(\t.*)?")


def read_pairs(source: Any, options: ReadOptions) -> Iterator[DocPair]:
    """Their links are read only as gold, or to be kept. Then they are those of `options`, if it has any."""
    if options.link_base not in (None, 0, 1):
        raise InputError(f"the link base must be 0 or 1, not {options.link_base}")
    rows, wants_links = _rows(source, options), options.gold or options.keep
    if wants_links and options.links is not None:
        pairs = [pair for pair, _ in rows if not pair.is_filler]
        add_links(pairs, options.links, options.link_base, source_name(source))
        yield from pairs
        return
    for pair, links in rows:
        if wants_links and links:
            read_pharaoh(links, pair, options.link_base, pair.location)
        if not (options.gold and pair.is_filler):
            yield pair


def _rows(source: Any, options: ReadOptions) -> Rows:
    layer, target = options.layer, options.target_text
    if not is_path(source):
        items = iter(as_inputs(source, "pairs"))
        opening = list(itertools.islice(items, 1))
        source = itertools.chain(opening, items)
        if opening and isinstance(opening[0], DocPair) and target is None:
            return ((_copy(pair), "") for pair in source)
    if layer == "dependency pairs" or (is_path(source) and extension(source) == ".conllu"):
        return read_parallel_treebank(source, target)
    if target is not None:
        if not (is_path(source) and is_path(target)):
            raise InputError("target sentences can be given apart only as a file, beside a file of source sentences")
        return read_parallel_texts(source, target)
    if not is_path(source):
        given = given_trees if layer == "tree pairs" else given_pair
        return (given(row, SourceLocation(source_name(None), number)) for number, row in enumerate(source, 1))
    if layer != "tree pairs" and extension(source) in (".json", ".jsonl", ".ndjson"):
        return (
            _recorded(record, location, number) for number, (record, location) in enumerate(read_records(source), 1)
        )
    opened = Source(source)
    has_trees = layer == "tree pairs" or _TWO_TREES.fullmatch(opened.first_line())
    return (read_tree_rows if has_trees else read_bitext)(opened.lines(), opened.name)


def _recorded(record: Any, location: SourceLocation, number: int) -> tuple[DocPair, str]:
    if not (isinstance(record, dict) and {"source", "target"} <= record.keys()):
        raise location.fault('a pair in JSON has a "source" and a "target", and any "links"')
    return given_pair(record, location._replace(line=location.line or number))


def _copy(pair: Any) -> DocPair:
    if not isinstance(pair, DocPair):
        raise InputError(f"the first of these is a DocPair, so all must be, but one is {pair!r}")
    return pair.replace()
