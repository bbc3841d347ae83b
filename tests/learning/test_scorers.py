"""What every scorer promises: scores that its reasons add up to, gradients that reach it, and a state that loads."""

from collections import Counter

import numpy as np
import pytest

import plait
from plait.features.attributes import Attributes, Numbering
from plait.features.dropout import FeatureDropout
from plait.features.hashing import Strings
from plait.features.index import Tally
from plait.features.linear import HashedScorer, IndexedScorer
from plait.features.matrix import FeatureMatrix
from plait.features.pairs import PairScorer, PairWeights
from plait.features.parts import PartTemplates
from plait.features.resources import Resources
from plait.features.scorer import Head
from plait.features.template_scorer import TemplateScorer
from plait.features.templates import Templates
from plait.features.weights import zeros
from plait.features.words import Batch, Words
from plait.learning.likelihood import summed

FORMS = ["the", "dog", "barks", "a", "cat", "sleeps"]
WORDS, GOLD, HEAD = Words([FORMS], np.array([3, 3])), np.array([0, 1, 2, 0, 1, 2]), Head(["DET", "NOUN", "VERB"])
NAMED = FeatureMatrix.of([[{"word": form, "length": len(form) / 4} for form in FORMS]])
EVERY_WORD = Batch.of_words(np.arange(6))
ATTRIBUTES = Attributes.of([[{"word": form, "length": len(form) / 4} for form in FORMS]], NAMES := Numbering())
PAIRS = np.flatnonzero(np.arange(3 * len(NAMES.names)) % 7 < 6)
CASES = {
    "pairs": (
        lambda: PairScorer(HEAD, NAMES, PairWeights.empty().with_pairs(PAIRS, (len(NAMES.names), 3))),
        ATTRIBUTES,
        lambda saved: PairScorer.from_saved(saved, HEAD),
    ),
    "indexed": (IndexedScorer, NAMED, lambda saved: IndexedScorer.from_saved(saved)),
    "hashed": (lambda: HashedScorer(zeros(1024, 3)), NAMED, lambda saved: HashedScorer.from_saved(saved, 3)),
    "templates": (
        lambda: TemplateScorer({"words": Templates(["", "word[0]"])}, Resources()),
        WORDS,
        lambda saved: TemplateScorer.from_saved(saved, [HEAD], 1, Resources()),
    ),
}


def train(*pairs):
    scorings = [scorer.prepare([HEAD], inputs) for scorer, inputs in pairs]

    def lesson(words):
        total = summed(*(scoring(Batch.of_words(words))[0] for scoring in scorings))
        labels = plait.Variables(total.scores)
        return plait.Lesson(labels, GOLD[words], [(total, labels)])

    first, *others = (scorer for scorer, _ in pairs)
    first.learn(None, others, lesson, len(GOLD), plait.exact, plait.Training(epochs=30))


@pytest.mark.parametrize(("make", "inputs", "load"), CASES.values(), ids=CASES)
def test_it_learns_explains_and_loads(make, inputs, load):
    train((scorer := make(), inputs))
    scores = scorer.read(inputs)(EVERY_WORD)[0].scores
    assert scores.argmax(axis=1).tolist() == GOLD.tolist()
    for form, row, (names, added) in zip(FORMS, scores, scorer.reasons(inputs), strict=True):
        assert any(name.endswith(form) for name in names)
        np.testing.assert_allclose(added.sum(axis=0), row, atol=1e-6)
    np.testing.assert_array_equal(load(scorer.to_saved()).read(inputs)(EVERY_WORD)[0].scores, scores)


def test_the_scores_of_several_scorers_add_up_and_all_learn():
    vectors = FeatureMatrix(np.tile(np.arange(3, dtype=np.int32), (6, 1)), np.eye(3)[GOLD])
    train((named := IndexedScorer(), NAMED), (dense := HashedScorer(zeros(4, 3)), vectors))
    assert dense.table.values[:3].argmax(axis=1).tolist() == [0, 1, 2]
    assert {name for name, _ in named.strongest()["NOUN"][:2]} == {"word:dog", "word:cat"}


def test_the_features_of_parts_have_names():
    templates = PartTemplates(
        ["h.word d.word[-1] x.dir"], "hd", names := ["word", "word[-1]"], {"x": {"far": 3, "dir": 2}}
    )
    arcs = np.array([[2, 1, 5], [1, 0, 4]])
    features = templates.features(WORDS.attributes(names), arcs, words=WORDS)
    features = features.beside(NAMED.in_role("d", arcs[:, 1], context=arcs[:, 2]))
    assert features.spelled(0, 0) == "h.word=barks d.word[-1]=the x.dir=1"
    assert features.spelled(1, 0) == "h.word=dog d.word[-1]=<edge> x.dir=0"
    assert features.spelled(0, 1) == "d.word:dog"
    assert len(np.unique(features.keys)) == features.keys.size


def test_dropout_hides_a_rare_feature_more_often_than_a_common_one():
    kept = np.tile([0] * 99 + [1, -1], (4_000, 1))
    FeatureDropout(np.array([99, 1, 0]), rate=0.2, sentences=50, seed=0).hide(kept)
    assert (kept[:, 0] == 0).mean() == pytest.approx(0.8 * 99 / 100, abs=0.02)
    assert (kept[:, 99] == 1).mean() == pytest.approx(0.8 / 2, abs=0.02)
    assert (kept[:, 100] == -1).all()


@pytest.mark.parametrize(("distinct", "size"), [(1, 0), (1, 5), (3, 50), (700, 1_000), (2**62, 3_000)])
def test_a_tally_numbers_features_in_the_order_of_their_first_use(rng, distinct, size):
    hashes = rng.integers(distinct, size=(size, 2)).astype(np.uint64)
    tally, counts = Tally.of(hashes), Counter(hashes.ravel().tolist())
    assert list(zip(tally.keys.tolist(), tally.counts.tolist())) == list(counts.items())
    assert np.array_equal(tally.keys[tally.numbers], hashes)
    assert tally.commonest(10**6, fewest=2).keys.tolist() == sorted(key for key in counts if key and counts[key] > 1)


def test_any_character_is_folded_and_shaped_the_first_time_and_again():
    for _ in range(2):
        strings = Strings.of(["İstanbul-3", "", "\0ŐΣ٣", "\ud800中\U0010ffff"])
        assert [strings.folded()[word] for word in range(4)] == ["istanbul-0", "", "\0őσ0", "\ud800中\U0010ffff"]
        assert [strings.shaped()[word] for word in range(4)] == ["Xxxxxxxx-0", "", "\0XX0", "*c*"]


def test_one_kernel_scores_sentences_as_their_table_of_features_does(rng):
    def words_of(*texts):
        sentences = [text.split() for text in texts]
        return Words([[word for sentence in sentences for word in sentence]], np.array(list(map(len, sentences))))

    heads = [Head(["a", "b", "c"]), Head(["x", "y"], "query", pooled=True, classes=np.arange(2))]
    templates = {"words": Templates(["", "shape[-1] suffix2[0]", "form[1]"]), "query": Templates(["word[0]", "grams3"])}
    scorer = TemplateScorer(templates, Resources())
    scorer.prepare(heads, words_of("Play some jazz", "weather in Zürich today"))
    with scorer.learning():
        for table in scorer.weights:
            table.values[...] = rng.normal(size=table.values.shape)
    words = words_of("jazz in Zürich", "", "Play extraordinarily-long-named some today", "a")
    for traced in scorer.read(words)(Batch.of(words, np.array([2, 1, 0, 3]))):
        [(linear, _)] = traced.pull_back(np.zeros(traced.scores.shape))
        assert traced.scores.any() and traced.scores == pytest.approx(linear.scores, abs=1e-5)
