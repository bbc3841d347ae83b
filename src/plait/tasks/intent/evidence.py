"""Whether anything in a query speaks for its intent. New words do not, and nor do the little words of any question.

A few dozen examples cannot show that "what is the" says nothing about the weather, so English function words are
listed. In any language, a short word that most intents have counts as one.
"""

import numpy as np

from plait.features.hashing import ODD, Hashes, Strings
from plait.features.index import Buckets, FeatureIndex, find_row
from plait.features.matrix import conjoin, conjoined
from plait.features.words import Words
from plait.kernels import Bools, Ints, kernel

_ENGLISH = """' a about am an and any are as at be been but by can could d did do does for from had has have he her him
his how i if in into is it its just ll m many may me much my of on or our please re s she should so some t tell that the
their them there these they this those to us ve was we were what whats when where which who why will with would you
your"""
_FUNCTION_WORDS = Strings.of(_ENGLISH.split()).whole()
_SHORT, _MANY_INTENTS = 3, 3


class Evidence(FeatureIndex):
    """Under each intent: how its content words begin, and its queries' frames, which are their words outside slots."""

    def with_queries(self, words: Words, is_outside: Bools, intents: Ints) -> "Evidence":
        forms, by_word = words.attribute("word"), intents.repeat(words.lengths)
        once = np.unique(conjoin(forms, by_word), return_index=True)[1]
        shared, counts = np.unique(forms[once], return_counts=True)
        is_shared = np.isin(forms, shared[counts >= max(len(np.unique(intents)) / 2, _MANY_INTENTS)])
        is_short = np.fromiter((len(word) <= _SHORT for word in words.inputs[0]), bool, len(forms))
        has_letter = np.fromiter((any(map(str.isalpha, word)) for word in words.inputs[0]), bool, len(forms))
        is_content = has_letter & ~np.isin(forms, _FUNCTION_WORDS) & ~(is_short & is_shared)
        stems, frames = _keys(words, is_outside, intents)
        return Evidence(np.unique(np.concatenate([self.keys, stems[is_content], frames[frames != 0]])))

    def found_in(self, words: Words, is_outside: Bools, intents: Ints) -> Bools:
        """For each query, whether it has one of those under its intent."""
        stems, frames = _keys(words, is_outside, intents)
        is_found = np.zeros(len(intents), dtype=bool)
        _find_any(self.buckets, stems, frames, words.lengths, is_found)
        return is_found


def _keys(words: Words, is_outside: Bools, intents: Ints) -> tuple[Hashes, Hashes]:
    """For each word, and for each query's frame or 0 if it has none. The words of a frame may come in any order."""
    stems, frames = words.attribute("start4"), np.zeros(len(intents), dtype=np.uint64)
    _put_under_intents(words.attribute("word"), words.lengths, is_outside, intents, stems, frames)
    return stems, frames


@kernel
def _put_under_intents(
    forms: Hashes, lengths: Ints, is_outside: Bools, intents: Ints, stems: Hashes, frames: Hashes
) -> None:
    start = 0
    for query, intent in enumerate(intents):
        for word in range(start, start + lengths[query]):
            stems[word] = conjoined(stems[word], intent) * ODD
            if is_outside[word]:
                frames[query] += forms[word]
        if frames[query]:
            frames[query] = conjoined(frames[query], intent) * ODD
        start += lengths[query]


@kernel
def _find_any(index: Buckets, stems: Hashes, frames: Hashes, lengths: Ints, is_found: Bools) -> None:
    start = 0
    for query, length in enumerate(lengths):
        is_found[query] = find_row(index, frames[query]) >= 0
        for word in range(start, start + length):
            is_found[query] = is_found[query] or find_row(index, stems[word]) >= 0
        start += length
