"""Projection from a labelled file to the file of its translation."""

import json
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from plait.data import tokens
from plait.data.documents import read_annotated
from plait.data.files import PathLike, extension, read_lines, source_name, writing
from plait.data.outputs import check_ending, check_not_input, projected
from plait.data.parallel.bitext import Pair
from plait.data.parallel.links import read_weighted_links
from plait.data.records import holds_records
from plait.data.spans import are_meant_as_spans, detect_scheme
from plait.data.treebanks.conll import CONLLU_FIELDS, ConllFile, Sentence, split_on_spaces
from plait.data.treebanks.dependencies import FORM, MISC, UPOS
from plait.errors import InputError
from plait.kernels import Floats
from plait.tasks.aligner import Aligner
from plait.tasks.projection.labels import THRESHOLD, carried_spans, carried_tags
from plait.tasks.stacking import loaded


class _Links(NamedTuple):
    file: PathLike | None
    base: int | None
    aligner: Aligner | None
    names: tuple[str, str]

    def between(self, sources: Sequence[list[str]], targets: Sequence[list[str]]) -> Iterator[Floats]:
        if len(sources) != len(targets):
            raise InputError(f"{len(targets):,} sentences, but {self.names[0]} has {len(sources):,}", self.names[1])
        if self.file is None:
            words = list(zip(sources, targets))
            aligner = self.aligner or Aligner().fit_text(words)
            yield from (alignment.marginals for alignment in aligner._stream(words, None, "threshold", None))
            return
        pairs = [Pair(line, *sides) for line, sides in enumerate(zip(sources, targets), 1)]
        for pair, links in zip(pairs, read_weighted_links(self.file, pairs, self.base, self.names[0])):
            grid = np.zeros((len(pair.source), len(pair.target)))
            for link, share in links.items():
                grid[link] = share
            yield grid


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
        labelled: columns, CoNLL-U, or JSON with entities.
        target_text: a sentence a line; or, if `labelled` is not JSON, CoNLL-U or a file of columns named .conll.
        links: a file of them. With neither this nor `aligner`, one is trained on the two files.
        column: a number from 1 up or a CoNLL-U field. By default the last, or UPOS.

    Raises:
        InputError: the files differ in their numbers of sentences, or a link is out of range.
    """
    check_not_input(output, labelled, target_text, links, aligner)
    check_ending(output, projected(labelled, target_text))
    if links is not None and aligner is not None:
        raise InputError("give links or an aligner, not both")
    linked = _Links(links, link_base, loaded(aligner, Aligner), (source_name(labelled), source_name(target_text)))
    if holds_records(labelled):
        if column is not None:
            raise InputError("JSON has no columns; its entities are what is carried", source_name(labelled))
        lines = list(_of_entities(labelled, target_text, linked, threshold))
    else:
        lines = list(_of_tags(labelled, target_text, linked, column, threshold, probabilities))
    with writing(output) as out:
        out.writelines(lines)


def _of_entities(labelled: PathLike, target_text: PathLike, links: _Links, threshold: float) -> Iterator[str]:
    documents = list(read_annotated(labelled))
    sides = [each.text for each in documents], _lines(target_text, len(documents))
    # Given links count words between spaces, and a given aligner has learnt such words.
    cut: Callable[[str], tokens.Offsets]
    cut = tokens.between_spaces if links.file else tokens.at_ends if links.aligner else tokens.by_kind
    grids = links.between(*([[text[start:end] for start, end in cut(text)] for text in side] for side in sides))
    for grid, document, text in zip(grids, documents, sides[1]):
        own, offsets, entities = cut(document.text), cut(text), []
        spans = [moved for span in document.spans for moved in tokens.over_tokens([span], own)]
        for _, (first, last, kind), share in sorted(carried_spans(spans, grid, threshold), key=lambda each: each[1]):
            start, end = offsets[first][0], offsets[last - 1][1]
            entities.append({"type": kind, "text": text[start:end], "start": start, "end": end})
            entities[-1]["probability"] = round(share, 4)
        yield json.dumps({"text": text, "entities": entities}, ensure_ascii=False) + "\n"


def _of_tags(
    labelled: PathLike, target_text: PathLike, links: _Links, column: str | int | None, threshold: float, shown: bool
) -> Iterator[str]:
    sources = list(filter(len, file := ConllFile(labelled)))
    at = _column(file, sources, column)
    tags = [each.column(at) for each in sources]
    counts = Counter(tag for each in tags for tag in each)
    scheme = detect_scheme(tags, counts) if are_meant_as_spans(counts) else "IOB2" if set(counts) == {"O"} else None
    is_conllu, targets = _targets(target_text, len(sources))
    if is_conllu and not file.is_conllu:
        is_conllu, targets = False, [_one_column(each.column(FORM)) for each in targets]
    words = [each.column(FORM if file.is_conllu else 0) for each in sources]
    grids = links.between(words, [each.column(FORM if is_conllu else 0) for each in targets])
    for grid, own, target in zip(grids, tags, targets):
        carried = carried_tags(own, grid, scheme, threshold)
        shares = [f"{each:.4f}" for each in carried.probabilities]
        if is_conllu:
            notes = [f"{old}|Probability={new}".removeprefix("_|") for old, new in zip(target.column(MISC), shares)]
            text = target.with_fields(({MISC: notes} if shown else {}) | {at: carried.tags})
        else:
            text = target.with_appended([carried.tags, shares][: 1 + shown])
        yield text if text.endswith("\n\n") else text + "\n"


def _column(file: ConllFile, sentences: Sequence[Sentence], wanted: str | int | None) -> int:
    if not sentences or (width := len(CONLLU_FIELDS) if file.is_conllu else sentences[0].width) < 2:
        raise InputError("there are no labels here; expected a word and its tag a line, CoNLL-U, or JSON", file.name)
    places = {str(at + 1): at for at in range(1, width)}
    if file.is_conllu:
        fields = {name: CONLLU_FIELDS.index(name) for name in ("LEMMA", "UPOS", "XPOS", "FEATS", "DEPREL")}
        places = fields | {str(at + 1): at for at in fields.values()}
    if wanted is None:
        return UPOS if file.is_conllu else width - 1
    if str(wanted).upper() not in places:
        raise InputError(f"the column to carry must be one of {', '.join(places)}, not {wanted}", file.name)
    return places[str(wanted).upper()]


def _targets(path: PathLike, count: int) -> tuple[bool, list[Sentence]]:
    if extension(path) in (".conllu", ".conll"):
        return (file := ConllFile(path)).is_conllu, list(filter(len, file))
    return False, [_one_column(split_on_spaces(line)) for line in _lines(path, count)]


def _one_column(words: list[str]) -> Sentence:
    return Sentence(1, [*words, ""], list(range(len(words))), [[word] for word in words], 1)


def _lines(path: PathLike, count: int) -> list[str]:
    """Blank lines past the last sentence are no sentences."""
    lines = list(read_lines(path))
    while len(lines) > count and not lines[-1].strip():
        lines.pop()
    return lines
