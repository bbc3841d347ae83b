"""From the letters of sentences to their scores in one kernel: hash the templates, find their rows and add those."""

import numpy as np

from plait.features.index import Buckets, find_rows
from plait.features.linear import IndexedScorer
from plait.features.templates import Program, Text, count_grams, hash_sentence
from plait.features.tf_idf import normalised
from plait.features.words import Batch, Words
from plait.kernels import Floats, Ints, kernel
from plait.kernels.compiler.memory import flat, prefetch
from plait.kernels.compiler.products import sum_gathered

_NO_RARITY = np.empty(0, dtype=np.float32)


def score_sentences(program: Program, text: Text, words: Words, batch: Batch, scorer: IndexedScorer) -> Floats | None:
    """What the scorer gives for its one head. None during training, or unless each row of the batch is a sentence."""
    if batch.positions.ndim != 2 or scorer.is_in_training:
        return None
    matrix, rarity = scorer.weights[0].values, scorer.tf_idf.rarity if scorer.tf_idf else _NO_RARITY
    places = 1 if scorer.heads[0].pooled else batch.positions.shape[1]
    scores = np.zeros((len(batch.positions), places, matrix.shape[1]), dtype=matrix.dtype)
    sentences = words.starts, words.lengths, batch.sentences, batch.positions
    model = scorer.index.buckets, rarity, scorer.text_norm, matrix
    return scores if _score(program, text, *sentences, *model, scores) else None


@kernel
def _score(
    program: Program,
    text: Text,
    starts: Ints,
    lengths: Ints,
    sentences: Ints,
    positions: Ints,
    index: Buckets,
    rarity: Floats,
    norm: float,
    matrix: Floats,
    scores: Floats,
) -> bool:
    """With one place for each item, the words' scores are pooled there."""
    labels, step = matrix.shape[1], 1 if scores.shape[1] > 1 else 0
    for item, sentence in enumerate(sentences):
        if sentence >= len(lengths) or lengths[sentence] > positions.shape[1]:
            return False
        start, length, longest, width = starts[sentence], lengths[sentence], 0, len(program.seeds)
        for t in range(positions.shape[1]):
            if positions[item, t] != (start + t if t < length else -1):
                return False
        for word in range(start, start + length):
            longest = max(longest, text.ends[word] - (text.ends[word - 1] if word else 0))
        for size in program.gram_sizes:
            width += count_grams(longest, size)
        hashes, rows = np.empty((length, width), dtype=np.uint64), np.empty((length, width), dtype=np.int32)
        hash_sentence(program, text, start, longest, hashes)
        features = flat(rows)
        find_rows(index, flat(hashes), features)
        strengths = np.empty(0, dtype=np.float32)
        if len(rarity):
            strengths = flat(normalised(rarity, hashes, rows, lengths[sentence : sentence + 1], norm))
        places, values = np.empty(len(features), dtype=np.int64), np.empty(len(features), dtype=matrix.dtype)
        run = width if step else len(features)
        for i in range(min(width, len(features))):
            prefetch(matrix, features[i])
        for t in range(length if step else min(length, 1)):
            count = 0
            for i in range(t * run, (t + 1) * run):
                prefetch(matrix, features[min(i + width, len(features) - 1)])
                places[count], values[count] = features[i] * labels, strengths[i] if len(rarity) else 1.0
                count += 1 if features[i] >= 0 else 0
            sum_gathered(values[:count], flat(matrix), scores[item, t], places[:count])
    return True
