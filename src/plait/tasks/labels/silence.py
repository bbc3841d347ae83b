"""Where the silence of rules says nothing: on a word that stands only where their matches often stand."""

from collections.abc import Sequence

import numpy as np

from plait.data.doc import Doc
from plait.data.spans import OUTSIDE, SCHEMES, write_tags
from plait.data.tokens import over_tokens
from plait.features.words import BEYOND_THE_SENTENCE
from plait.tasks.labels.layers import Layer
from plait.tasks.labels.views import numbered

_CONTEXTS = [("word[-2]", "word[-1]"), ("word[-1]", "word[1]"), ("word[1]", "word[2]")]
# The share of the other words in its places that are in spans.
_OFTEN = 0.25


def open_doubtful_words(docs: Sequence[Doc], unknown: str) -> None:
    """Give tags to the docs that have such words, with these unknown, so that they teach neither a span nor none."""
    docs = [doc for doc in docs if doc.posterior and len(doc.posterior.layers) == 1 and doc.tags is None]
    if not any(doc.posterior and doc.posterior.spans for doc in docs):
        return
    layer = Layer([doc.text for doc in docs], [{"": doc.spans} for doc in docs], [""])
    is_marked, words, shapes = layer.views.is_marked, layer.attribute("word"), layer.attribute("shape")
    shares = np.zeros(len(words))
    for names in _CONTEXTS:
        places = numbered(shapes, *map(layer.attribute, names))
        alike = numbered(places, words)
        # The edge of a text says too little of what stands there.
        is_within = (layer.words.attributes(names) != BEYOND_THE_SENTENCE).all(axis=1)
        marked = np.bincount(places, is_marked)[places] - np.bincount(alike, is_marked)[alike]
        shares = np.maximum(
            shares, np.where(is_within, marked, 0) / (np.bincount(places)[places] - np.bincount(alike)[alike] + 4)
        )
    is_usual = np.bincount(words, shares)[words] / np.bincount(words)[words] >= _OFTEN
    # Beside a span, an unknown word would let the span grow.
    is_apart = ~(is_marked | np.roll(is_marked, 1) | np.roll(is_marked, -1))
    is_open, ends = is_apart & is_usual & (shares >= _OFTEN), np.cumsum(layer.views.lengths)
    for number in np.unique(layer.views.text_at[is_open]).tolist():
        doc, tokens = docs[number], slice(ends[number] - layer.views.lengths[number], ends[number])
        doc.offsets = offsets = layer.offsets[tokens]
        doc.forms = [doc.text[start:end] for start, end in offsets]
        tags = write_tags(over_tokens(doc.spans, offsets), len(offsets), SCHEMES["IOB2"])
        doc.tags = [unknown if is_unknown and tag == OUTSIDE else tag for tag, is_unknown in zip(tags, is_open[tokens])]
