"""What Universal Dependencies allows in each column, and the nearest allowed value to one that it does not."""

import re
from collections.abc import Callable
from functools import lru_cache
from unicodedata import normalize

UPOS = frozenset("ADJ ADP ADV AUX CCONJ DET INTJ NOUN NUM PART PRON PROPN PUNCT SCONJ SYM VERB X".split())  # noqa: SIM905
RELATIONS = frozenset(
    """acl advcl advmod amod appos aux case cc ccomp clf compound conj cop csubj dep det discourse dislocated expl fixed
    flat goeswith iobj list mark nmod nsubj nummod obj obl orphan parataxis punct reparandum root vocative xcomp
    """.split()  # noqa: SIM905
)
# The names that version 1 had.
_RENAMED = {"CONJ": "CCONJ", "dobj": "obj", "nsubjpass": "nsubj", "csubjpass": "csubj", "auxpass": "aux"}
_RENAMED |= {"mwe": "fixed", "name": "flat", "neg": "advmod"}
_FEATURE, _VALUE = re.compile(r"[A-Z][A-Za-z0-9]*(\[[a-z0-9]+\])?"), re.compile("[A-Z0-9][A-Za-z0-9]*")


@lru_cache(maxsize=65536)
def valid_text(text: str) -> str:
    """For FORM and LEMMA: composed, with single spaces inside and none around."""
    return normalize("NFC", " ".join(text.split())) or "_"


@lru_cache(maxsize=4096)
def valid_upos(tag: str) -> str:
    tag = _RENAMED.get(tag.upper(), tag.upper())
    return tag if tag in UPOS else "X"


def valid_xpos(tag: str) -> str:
    return valid_text(tag).replace(" ", "_")


@lru_cache(maxsize=4096)
def valid_feats(feats: str) -> str:
    """In order, and without those that are malformed."""
    values: dict[str, set[str]] = {}
    for name, _, options in (feature.partition("=") for feature in feats.split("|")):
        if _FEATURE.fullmatch(name) and all(map(_VALUE.fullmatch, options.split(","))):
            values.setdefault(name, set()).update(options.split(","))
    pairs = (f"{name}={','.join(sorted(options, key=str.lower))}" for name, options in values.items())
    return "|".join(sorted(pairs, key=str.lower)) or "_"


@lru_cache(maxsize=4096)
def valid_relation(label: str) -> str:
    main, _, subtype = label.lower().partition(":")
    main = _RENAMED.get(main, main)
    return "dep" if main not in RELATIONS else f"{main}:{subtype}" if re.fullmatch("[a-z]+", subtype) else main


VALID: dict[str, Callable[[str], str]] = {
    "upos": valid_upos,
    "xpos": valid_xpos,
    "feats": valid_feats,
    "deprel": valid_relation,
}
