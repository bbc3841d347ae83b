"""Projection from labelled `Doc`s to those of their translations."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from plait.data import outputs, tokens
from plait.data.conllu_rows import CONLLU_COLUMNS
from plait.data.doc import Doc
from plait.data.files import PathLike, extension, read_lines, source_name, writing
from plait.data.formats import FORMATS, GENERAL, format_named_by, read, write_chunks
from plait.data.location import SourceLocation
from plait.data.options import ReadOptions, WriteOptions
from plait.data.parallel.links import add_links
from plait.data.parallel.pair import DocPair
from plait.data.spans import AnnotatedSpan, are_meant_as_spans, detect_scheme
from plait.errors import InputError
from plait.kernels import Floats
from plait.tasks.aligner import Aligner
from plait.tasks.projection.labels import THRESHOLD, carried_spans, carried_tags
from plait.tasks.stacking import loaded

_FIELDS = ("lemma", "upos", "xpos", "feats", "deprel")


def project(
    labelled: PathLike,
    target_text: PathLike,
    output: PathLike = "-",
    links: PathLike | None = None,
    link_base: int | None = None,
    aligner: Aligner | PathLike | None = None,
    column: str | int | None = None,
    threshold: float = THRESHOLD,
    probabilities: bool = False,
) -> None:
    """Write the translation with the labels of the source, as `plait project` does.

    Args:
        labelled: columns, CoNLL-U, or texts with entities in any format.
        target_text: a sentence a line; or, for columns and CoNLL-U, also CoNLL-U or a file of columns named .conll.
        links: a file of them. With neither this nor `aligner`, one is trained on the two files.
        column: a number from 1 up or a CoNLL-U field. By default the last, or UPOS.

    Raises:
        InputError: the files differ in their numbers of sentences, or a link is out of range.
    """
    outputs.check_not_input(output, labelled, target_text, links, aligner)
    if links is not None and aligner is not None:
        raise InputError("give links or an aligner, not both")
    sources = [doc for doc in read(labelled, ReadOptions(expect_columns=True)) if not doc.is_filler]
    if not sources or sources[0].location.format == "text" or sources[0].location.width == 1:
        cause = "there are no labels here; expected a word and its tag a line, CoNLL-U, or JSON"
        raise InputError(cause, source_name(labelled))
    if sources[0].location.format in ("columns", "conllu"):
        name = _column(sources[0], column)
        targets = _tokenized(target_text, len(sources), keeps_conllu=name in _FIELDS)
        form, content = (
            "columns",
            outputs.CONLLU if targets and targets[0].location.format == "conllu" else outputs.COLUMNS,
        )
        carry: Callable[..., None] = partial(_carry_tags, name)
    elif column is None:
        # Given links count words between spaces, and a given aligner has learnt such words.
        cut: Callable[[str], tokens.Offsets]
        cut = tokens.between_spaces if links else tokens.at_ends if aligner else tokens.by_kind
        sources = [Doc(doc.text, offsets=cut(doc.text), spans=doc.spans) for doc in sources]
        targets = [Doc(text, offsets=cut(text)) for text in _lines(target_text, len(sources))]
        form, content, carry = "jsonl", outputs.JSON_LINES, _carry_spans
    else:
        raise InputError("this has no columns; its entities are what is carried", source_name(labelled))
    if (named := format_named_by(output)) in GENERAL and extension(output) not in content.endings:
        form, content = named, FORMATS[named].content
    outputs.check_ending(output, content)
    if len(sources) != len(targets):
        cause = f"{len(targets):,} sentences, but {source_name(labelled)} has {len(sources):,}"
        raise InputError(cause, source_name(target_text))
    name = source_name(target_text)
    pairs = [
        DocPair(*sides, location=SourceLocation(name, line)) for line, sides in enumerate(zip(sources, targets), 1)
    ]
    if links is not None:
        add_links(pairs, links, link_base, source_name(labelled))
        carry(pairs, map(_weights, pairs), threshold)
    else:
        model = loaded(aligner, Aligner) or Aligner().fit_text(pairs)
        carry(pairs, (alignment.marginals for alignment in model.stream(pairs)), threshold)
    with writing(output) as out:
        write_chunks([targets], out, form, WriteOptions(probabilities, ending=extension(output)))


def _weights(pair: DocPair) -> Floats:
    grid = np.zeros((len(pair.source), len(pair.target)))
    for link in pair.links:
        grid[link] = pair.probabilities[link] if pair.probabilities else 1.0
    return grid


def _carry_spans(pairs: Sequence[DocPair], grids: Iterator[Floats], threshold: float) -> None:
    for (source, target), grid in zip((pair.sides for pair in pairs), grids):
        spans = [moved for span in source.spans for moved in tokens.over_tokens([span], source.offsets or [])]
        offsets, images = target.offsets or [], sorted(image[1:] for image in carried_spans(spans, grid, threshold))
        target.spans = [
            AnnotatedSpan(offsets[first][0], offsets[stop - 1][1], kind, probability=round(probability, 4))
            for (first, stop, kind), probability in images
        ]
        target.annotate("spans")


def _carry_tags(column: str, pairs: Sequence[DocPair], grids: Iterator[Floats], threshold: float) -> None:
    tags = [pair.source.column(column) for pair in pairs]
    counts = Counter(tag for sentence in tags for tag in sentence)
    scheme = detect_scheme(tags, counts) if are_meant_as_spans(counts) else "IOB2" if set(counts) == {"O"} else None
    for pair, of_source, grid in zip(pairs, tags, grids):
        pair.target.annotate(
            column if column in _FIELDS else "label", *carried_tags(of_source, grid, scheme, threshold)
        )


def _column(first: Doc, wanted: str | int | None) -> str:
    if first.location.format == "conllu":
        names = {name.upper(): name for name in _FIELDS} | {
            str(CONLLU_COLUMNS.index(name) + 1): name for name in _FIELDS
        }
        default = "upos"
    else:
        names = {str(number): f"column {number}" for number in range(2, first.location.width + 1)}
        default = f"column {first.location.width}"
    if wanted is not None and str(wanted).upper() not in names:
        raise InputError(f"the column to carry must be one of {', '.join(names)}, not {wanted}", first.location.name)
    return default if wanted is None else names[str(wanted).upper()]


def _tokenized(path: PathLike, count: int, keeps_conllu: bool) -> list[Doc]:
    if extension(path) not in (".conllu", ".conll"):
        return [Doc(None, tokens.split_on_spaces(line)) for line in _lines(path, count)]
    sentences = read(path, ReadOptions("columns"))
    return [doc if keeps_conllu or doc.location.format != "conllu" else Doc(None, doc.forms) for doc in sentences]


def _lines(path: PathLike, count: int) -> list[str]:
    """Blank lines past the last sentence are no sentences."""
    lines = list(read_lines(path))
    while len(lines) > count and not lines[-1].strip():
        lines.pop()
    return lines
