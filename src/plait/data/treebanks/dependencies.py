"""The trees in CoNLL-U: reading and checking heads, and attachment scores."""

import os
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from plait.data.files import PathLike, read_lines, source_name
from plait.data.given import FilePart, as_inputs
from plait.data.records import Place
from plait.data.spellings import check_spellings
from plait.data.tokens import with_offsets
from plait.data.treebanks.conll import CONLLU_FIELDS, Sentence, read_conllu
from plait.errors import InputError
from plait.metrics.mistakes import Mistake, listed, mistake
from plait.metrics.report import Calibration, LabelCounts, Report, confusion_matrix, percent

FORM, UPOS, FEATS, HEAD, DEPREL, MISC = map(CONLLU_FIELDS.index, ("FORM", "UPOS", "FEATS", "HEAD", "DEPREL", "MISC"))
MOST_WORDS = 1_000

# A file, or sentences in which a word is its form, or a mapping from field names in either case to values.
Treebank = PathLike | Iterable[Sequence[str | Mapping[str, Any]]]


def read_treebank(treebank: Treebank) -> Iterator[Sentence]:
    if isinstance(treebank, FilePart):
        yield from treebank
        return
    name = source_name(treebank)
    lines = read_lines(treebank) if isinstance(treebank, str | os.PathLike) else _as_lines(treebank)
    yield from read_trees(lines, name)


def read_trees(lines: Iterable[str], name: str) -> Iterator[Sentence]:
    for sentence in read_conllu(lines, name):
        if len(sentence) > MOST_WORDS:
            cause = f"this sentence has {len(sentence):,} words, and the limit is {MOST_WORDS:,}"
            raise InputError(cause, name, sentence.line_of(0))
        yield sentence


def _as_lines(sentences: Iterable[Sequence[str | Mapping[str, Any]]]) -> Iterator[str]:
    for place, words in enumerate(as_inputs(sentences, "sentences")):
        for number, word in enumerate(as_inputs(words, f"words as sentence {place}"), 1):
            if not isinstance(word, str) and not hasattr(word, "keys"):
                raise InputError(f"sentence {place} has the word {word!r}, but each is a string or a dict of fields")
            fields = {"FORM": word} if isinstance(word, str) else {str(key).upper(): word[key] for key in word.keys()}  # noqa: SIM118
            if unknown := fields.keys() - set(CONLLU_FIELDS):
                raise InputError(f"{min(unknown)} is not a CoNLL-U field")
            for name, value in fields.items():
                if "\t" in value if isinstance(value, str) else _is_lost(name, value):
                    cause = "a field is text with no tab, and any but FORM may be left out or None"
                    raise InputError(f"sentence {place} has {value!r} as the {name} of word {number}; {cause}")
            values = ("_" if fields.get(name) is None else str(fields[name]) for name in CONLLU_FIELDS[1:])
            yield "\t".join([str(number), *values])
        yield ""


def _is_lost(name: str, value: Any) -> bool:
    """A data frame has NaN for an empty cell, but also for words such as "null", so it is not taken for either."""
    return name == "FORM" if value is None else str(value) in ("nan", "<NA>")


def read_heads(sentence: Sentence, source: str) -> list[int]:
    """-1 for the root itself, then each word's head, or -1 where it is not given."""
    heads = [-1]
    for word, text in enumerate(sentence.column(HEAD)):
        if text != "_" and not (text.isdecimal() and len(text) < 9 and int(text) <= len(sentence)):
            cause = f"HEAD is {text!r}, but must be _ or a number from 0 to {len(sentence)}"
            raise InputError(cause, source, sentence.line_of(word))
        heads.append(-1 if text == "_" else int(text))
    reached_from = [0] * len(heads)
    for start in range(1, len(heads)):
        word = start
        while word > 0 and not reached_from[word]:
            reached_from[word], word = start, heads[word]
        if word > 0 and reached_from[word] == start:
            raise InputError(f"the heads form a cycle through word {word}", source, sentence.line_of(word - 1))
    return heads


def read_given_heads(sentence: Sentence, source: str) -> list[int]:
    """`read_heads`, for heads that a prediction must keep."""
    heads = read_heads(sentence, source)
    if heads.count(0) > 1:
        second = heads.index(0, heads.index(0) + 1)
        raise InputError("a second word with HEAD 0, but a tree has one root", source, sentence.line_of(second - 1))
    return heads


def check_labels(sentences: Sequence[Sentence], field: int, source: str, known: Collection[str] = ()) -> None:
    """That no label of a column is a second spelling of another."""

    def fault(label: str, cause: str) -> InputError:
        first = next(sentence for sentence in sentences if label in sentence.column(field))
        return InputError(cause, source, first.line_of(first.column(field).index(label)))

    check_spellings(Counter(row[field] for sentence in sentences for row in sentence.rows), fault, known)


def with_note(misc: str, key: str, value: str) -> str:
    others = [each for each in misc.split("|") if each not in ("_", "") and not each.startswith(f"{key}=")]
    return "|".join([*others, f"{key}={value}"])


class AttachmentScorer:
    """UAS and LAS as the CoNLL 2018 scorer has them: punctuation counts, and subtypes of relations do not."""

    def __init__(self, errors: bool = False) -> None:
        self.mistakes: list[Mistake] | None = [] if errors else None
        self.sentences = self.words = self.right_heads = 0
        self.counts, self.calibration = LabelCounts(), Calibration()
        self.pairs: Counter[tuple[str, str]] = Counter()

    def add(
        self,
        gold: Sentence,
        source: str,
        heads: Sequence[int],
        labels: Sequence[str],
        probabilities: Sequence[float] = (),
    ) -> None:
        """A word with no gold head is left out."""
        gold_heads, gold_labels = read_heads(gold, source)[1:], gold.column(DEPREL)
        known = [word for word, head in enumerate(gold_heads) if head >= 0]
        self.sentences += bool(known)
        self.words += len(known)
        right = [heads[word] == gold_heads[word] for word in known]
        self.right_heads += sum(right)
        self.calibration.add((probabilities[word] for word in known if probabilities), right)
        found, wanted = ([each[word].partition(":")[0] for word in known] for each in (labels, gold_labels))
        self.counts.add(zip(known, right, found), zip(known, [True] * len(known), wanted))
        self.pairs.update(zip(wanted, found))
        if self.mistakes is not None:
            words = ["the root", *gold.column(FORM)]
            text, offsets = with_offsets(words[1:])
            for word, is_attached, label, gold_label in zip(known, right, found, wanted):
                if not is_attached or label != gold_label:
                    arcs = ((gold_label, gold_heads[word]), (label, heads[word]))
                    theirs, ours = (f"{relation} of {words[head]} ({head})" for relation, head in arcs)
                    kind, place = "wrong relation" if is_attached else "wrong head", Place(source, gold.line_of(word))
                    self.mistakes.append(mistake(kind, text, *offsets[word], theirs, ours, place))

    def report(self, confusion: bool = False) -> Report:
        return {
            **listed(self.mistakes),
            "sentences": self.sentences,
            "words": self.words,
            "uas": percent(self.right_heads, self.words),
            "las": percent(self.counts.correct.total(), self.words),
            **self.calibration.report(),
            "labels": self.counts.by_label(),
            **({"confusion": confusion_matrix(self.pairs)} if confusion else {}),
        }
