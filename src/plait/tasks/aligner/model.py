"""Word alignment, from plain bitext alone or with a little gold."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from plait.caching import cached_property
from plait.data.doc import Doc
from plait.data.files import PathLike, source_name
from plait.data.parallel.bitext import Bitext
from plait.data.parallel.pair import Alignment, DocPair
from plait.data.tokens import composed
from plait.errors import InputError, warn
from plait.features.embedding.embedder import unit
from plait.features.linear import HashedScorer
from plait.features.normalizer import Normalizer
from plait.features.scorer import Reasons
from plait.features.weights import zeros
from plait.graph.variables import Booleans
from plait.inference.exact import exact
from plait.kernels import Floats, Ints
from plait.learning.likelihood import Inference
from plait.learning.settings import OnProgress, Training
from plait.learning.weights import Weights
from plait.metrics.links import LinkMetric
from plait.store.model_file import ModelState
from plait.tasks.aligner.encoded import EncodedPairs
from plait.tasks.aligner.features import FERTILITY_BITS, LINK_BITS
from plait.tasks.aligner.graph import FERTILITIES, LinkGraph, best_matching, link_graph, within
from plait.tasks.aligner.hmm import HMM_PASSES, Hmm
from plait.tasks.aligner.text import COMPOSING, MOST_WORDS, Corpus, is_too_long, pair_key
from plait.tasks.base.batch import Evidence, TaskBatch, TaskPosterior
from plait.tasks.base.options import Options
from plait.tasks.base.saving import require_shape
from plait.tasks.base.settings import learnt
from plait.tasks.base.training import TrainingData, engine, in_stage
from plait.tasks.calibration import Calibration, Outcomes
from plait.tasks.links import WITHOUT_GOLD, PairTask, link_states, links_of, log_odds
from plait.tasks.settings import AlignerSettings

_TRAINING = Training(epochs=8, batch_size=4, learning_rate=0.2, l2=0.5)
_THRESHOLD_WITHOUT_GOLD, _THRESHOLDS = 0.45, np.arange(4, 19) / 20
# Without dev pairs, each of this many parts of the gold is held out in turn, until enough pairs have been scored.
_FOLDS, _ENOUGH_HELD_OUT = 4, 100
_ITERATIONS, _PAIRS_AT_ONCE = 3, 5_000


class Entry(NamedTuple):
    source: str
    target: str
    links: int
    of_source: float  # the share of the source word's links
    of_target: float


def _load_similarity(_: Any, saved: ModelState) -> Any:
    from plait.tasks.aligner.similarity import Similarity

    return Similarity.from_saved(saved)


@dataclass(eq=False)
class Aligner(AlignerSettings, PairTask):
    """`fit_text` needs no gold. `fit` also learns a discriminative model from gold links.

    Wherever there is a bitext, `target_text` may name a file of its target sentences. Wherever there is gold, `links`
    may name a Pharaoh or NAACL file that holds them, and `link_base` the number of a sentence's first word. For `fit`,
    `text` is plain bitext, or its source side if `parallel_text` has the target.

    In its `graph`, a pair with an empty side, or one that is too long, is all padding. After `fit_text` the links are
    independent, each with the mean of its probabilities under the two HMMs.

    Args:
        structure: for `fit`: "fertility", "matching", "itg", or "independent" links.
        encoder: for `fit`: a multilingual Hugging Face model or folder, whose word similarities become features.
        embedder: the same, as an ONNX model, which needs no PyTorch.
    """

    normalizer: Normalizer = learnt(COMPOSING)
    hmm: Hmm = learnt()
    # These two are None without gold.
    weights: Weights | None = learnt()
    fertility_weights: Weights | None = learnt()
    similarity: Any = learnt(load=_load_similarity)
    # As a part of another model, it also reads this column of each side.
    tag_column: str | None = learnt()
    threshold: float = learnt(_THRESHOLD_WITHOUT_GOLD)

    layer, output_format = "pairs", "links"

    def __post_init__(self) -> None:
        if self.encoder == "bilstm":
            raise InputError("the aligner needs a pretrained multilingual encoder, not bilstm")
        super().__post_init__()

    def read(self, source: Any, options: Options, gold: bool = False) -> Iterator[DocPair]:
        pairs = super().read(source, options, gold)
        for pair in self.with_links(pairs, source) if gold else pairs:
            if is_too_long(pair):
                warn(
                    pair.location.fault(
                        f"a side has more than {MOST_WORDS:,} words, the limit, so the pair gets no links"
                    )
                )
            yield pair

    def read_dev(self, source: Any, options: Options) -> Iterator[DocPair]:
        return self.read(source, Options(link_base=options.link_base), gold=True)

    # Training.

    def fit_text(self, text: Bitext, target_text: PathLike | None = None, progress: OnProgress = None) -> Self:
        """Train the HMM aligners. Of the training settings, only `epochs` applies."""
        self.fit_and_align(text, Options(target_text=target_text), progress)
        return self

    def fit_and_align(self, text: Bitext, options: Options, progress: OnProgress) -> Iterator[list[DocPair]]:
        """`fit_text`, and then lazily the links of that text in chunks. It is read once, and so may be a pipe."""
        self._forget()
        self.load_encoder(has_gold=False)
        corpus = Corpus.of(self.read(text, options))
        if not corpus.cells.any():
            raise InputError("there are no pairs with words on both sides to train on", source_name(text))
        self.training = replace(_TRAINING, epochs=self.epochs or HMM_PASSES)
        self.hmm, self.is_trained = Hmm.fit(corpus, self.training.epochs, progress), True
        self.calibrations = Calibration(links=WITHOUT_GOLD)

        def align(start: int) -> list[DocPair]:
            words = corpus.among(np.arange(start, min(start + _PAIRS_AT_ONCE, len(corpus.cells))))
            lengths = zip(*(side.lengths.tolist() for side in words))
            pairs = [DocPair(Doc(None, [""] * n), Doc(None, [""] * m)) for n, m in lengths]
            return self.decode(pairs, EncodedPairs(pairs, words.cells, words, [self.hmm] * len(pairs)), options)

        return map(align, range(0, len(corpus.cells), _PAIRS_AT_ONCE))

    def default_training(self, docs: TrainingData) -> Training:
        return _TRAINING

    def load_encoder(self, has_gold: bool) -> None:
        if (self.encoder or self.embedder) and not has_gold:
            raise InputError("an encoder's features are weighed on gold links, and there are none")
        if self.encoding and not self.similarity:
            from plait.tasks.aligner.similarity import Similarity

            self.similarity = Similarity.named(self.encoding.name)

    def initialize(self, docs: TrainingData) -> EncodedPairs:
        """The HMMs learn from all the text. A gold pair seen twice would look surer than the pairs to be aligned."""
        if not (aligned := [pair for pair in docs if pair.links and not is_too_long(pair)]):
            raise InputError("there are no pairs with links to train on", docs.name)
        self.load_encoder(has_gold=True)
        gold = [*docs, *docs.dev]
        if self.is_trained:
            is_new = self.hmm.lexicon.has_new_words(Corpus.of(gold, self.normalizer))
            gold = [pair for pair, has_new_words in zip(gold, is_new) if has_new_words]
        text = self.read(docs.options.text, Options(target_text=docs.options.parallel_text))
        if (corpus := Corpus.of(_with_missing(text, gold), self.normalizer)).cells.any():
            self.hmm = Hmm.fit(corpus, HMM_PASSES, docs.progress, earlier=self.hmm)
        self._warn_of_unreachable(encoded := self.encode(aligned, docs.options))
        return encoded

    def train(self, docs: TrainingData) -> None:
        """The threshold and the calibration are fitted with new weights, on the dev pairs or else in folds."""
        encoded, dev = self.initialize(docs), self.encode(docs.dev, Options()) if docs.dev else None
        if self.weights is not None:
            return self.fit_weights(encoded, dev, in_stage("links", docs.progress))
        self.threshold, self.calibrations, held_out = 0.5, Calibration(), list[tuple[DocPair, DocPair]]()
        folds = np.arange(len(encoded.docs)) % _FOLDS
        for fold in range(_FOLDS if not dev and len(folds) >= _FOLDS else 0):
            if len(held_out) < _ENOUGH_HELD_OUT:
                rest, unseen = (encoded.among(np.flatnonzero(chosen)) for chosen in (folds != fold, folds == fold))
                self.fit_new_weights(rest, None, in_stage(f"fold {fold + 1}", docs.progress))
                held_out += self.compare_encoded(unseen)
        self.fit_new_weights(encoded, dev, in_stage("links", docs.progress))
        held_out = self.compare_encoded(dev) if dev else held_out
        self.threshold, outcomes = _best_threshold(held_out), Outcomes()
        for gold, predicted in _above(self.threshold, held_out):
            self.add_outcome(outcomes, gold, predicted)
        self.calibrations = Calibration.fit(outcomes)

    def fit_new_weights(self, encoded: EncodedPairs, dev: EncodedPairs | None, progress: OnProgress) -> None:
        self.weights, self.fertility_weights = zeros(2**LINK_BITS), zeros(2**FERTILITY_BITS, FERTILITIES)
        self.fit_weights(encoded, dev, progress)

    def _warn_of_unreachable(self, encoded: EncodedPairs) -> None:
        if self.structure in ("matching", "itg"):
            sure, held = sum(len(pair.sure) for pair in encoded.docs), 0
            for items in self.batches(encoded):
                posteriors = encoded.features(items).posteriors
                states = link_states([encoded.docs[item] for item in items], posteriors.shape[1:])
                held += int(np.count_nonzero(within(self.structure, states, posteriors) == 1))
            if held < sure:
                fault = f"{sure - held:,} of {sure:,} sure links do not fit the structure {self.structure}"
                warn(InputError(f"{fault}; training goes without them"))

    # The model.

    def encode(self, docs: list[DocPair], options: Options) -> EncodedPairs:
        words = Corpus.of(docs, self.normalizer)
        tags = Corpus.of(docs, self.normalizer, self.tag_column) if self.tag_column else None
        cosines = self.similarity(docs, self.normalizer) if self.similarity else self._cosines(docs)
        return EncodedPairs(docs, words.cells, words, [self.hmm] * len(docs), tags, cosines)

    def _cosines(self, pairs: list[DocPair]) -> list[Floats]:
        """With an embedder, (2, n, m) for each pair."""
        if not (embedder := self.resources.embedder):
            return []
        sides = [
            [] if is_too_long(pair) else self.normalizer.words(side.forms) for pair in pairs for side in pair.sides
        ]
        directions = (unit(states.astype(np.float32)).transpose(1, 0, 2) for states in embedder(sides))
        return [source @ target.mT for source, target in zip(directions, directions)]

    def batches(self, encoded: Any) -> Sequence[Ints]:
        return encoded.words.groups()

    def build(self, batch: TaskBatch) -> LinkGraph:
        features, given = batch.encoded.features(batch.items), None
        if batch.is_training or batch.options.keep:
            pairs = batch.docs if batch.is_training else [_usable(pair) for pair in batch.docs]
            given = link_states(pairs, features.posteriors.shape[1:], are_whole=batch.is_training)
        if self.weights is None or self.fertility_weights is None:
            return LinkGraph({"links": Booleans(log_odds(features.posteriors), features.batch.live)}, given=given)
        return link_graph(self.structure, self.weights, self.fertility_weights, features, given)

    def observe(self, graph: Any, batch: TaskBatch) -> Evidence:
        return {graph["links"]: graph.given}

    def algorithm(self) -> Inference:
        return exact if self.weights is None or self.structure in ("itg", "independent") else engine("bp", _ITERATIONS)

    def infer(self, batch: TaskBatch) -> TaskPosterior:
        infer = partial(super().infer, batch)
        return infer() if self.weights is not None else _HmmPosterior(batch, infer)

    def annotate(self, batch: TaskBatch, posterior: TaskPosterior) -> None:
        marginals, options = posterior.marginals("links"), batch.options
        gains = marginals - (self.threshold if options.threshold is None else options.threshold)
        chosen = np.array(list(map(best_matching, gains))) if options.decode == "matching" else gains > 0
        is_new = options.probabilities and batch.encoded.have_new_words[batch.items]
        self.annotate_links(batch, marginals, chosen, is_new)

    def metrics(self, options: Options) -> LinkMetric:
        return LinkMetric(errors=options.errors)

    # Using it.

    def view(self, pair: DocPair) -> Alignment:
        return Alignment.of(pair)

    def lexicon(self, inputs: Bitext, target_text: PathLike | None = None) -> list[Entry]:
        """What translates what in this text: (source, target, links, P(target | source), P(source | target)).

        Words are in lower case. Entries come by source word, the one with the most links first.
        """
        counts, totals = Counter[tuple[str, str]](), (Counter[str](), Counter[str]())
        for pair in self.stream(inputs, target_text):
            counts.update((composed(pair.source[i].lower()), composed(pair.target[k].lower())) for i, k in pair.links)
        for words, count in counts.items():
            for word, of_side in zip(words, totals):
                of_side[word] += count
        entries = (Entry(a, b, count, count / totals[0][a], count / totals[1][b]) for (a, b), count in counts.items())
        return sorted(entries, key=lambda entry: (entry.source, -entry.links, entry.target))

    def link_reasons(self, pair: DocPair) -> Iterator[Reasons]:
        features = self.encode([pair], Options()).features(np.arange(1))
        if self.weights is None:
            lexical = np.mean([direction.log_ratios[0] for direction in features.directions], axis=0)
            return ((["the lexicon"], lexical[link][None]) for link in pair.links)
        matrix, cells = features.links(), (0, *zip(*pair.links))
        chosen = matrix._replace(keys=matrix.keys[cells], strengths=matrix.strengths[cells])  # type: ignore[index]
        return (_summed_by_name(*reasons) for reasons in HashedScorer(self.weights).reasons(chosen))

    def summary(self) -> dict[str, Any]:
        sizes = {"word_pairs": len(self.hmm.lexicon.pairs), "threshold": self.threshold}
        with_gold: dict[str, str] = {} if self.weights is None else {"structure": self.structure}
        with_gold |= {"encoder": str(self.encoder)} if self.encoder else {}
        return {"supervised": self.weights is not None, **sizes, **with_gold, **self.resources.describe()}

    def check(self) -> None:
        if self.weights is not None or self.fertility_weights is not None:
            require_shape(self.weights, 2**LINK_BITS)
            require_shape(self.fertility_weights, 2**FERTILITY_BITS, FERTILITIES)


class _HmmPosterior(TaskPosterior):
    """Without gold the HMMs give the marginals themselves, so the graph is built only for one who asks for it."""

    def __init__(self, batch: TaskBatch, infer: Any) -> None:
        self._batch, self._infer = batch, infer

    @cached_property
    def graph(self) -> Any:
        return self._infer().graph

    def marginals(self, name: str) -> Floats:
        encoded, items = self._batch[:2]
        return encoded.hmms[items[0]].probabilities(encoded.words.batch(items))


def _usable(pair: DocPair) -> DocPair:
    """One that is too long has no place in a graph for its links."""
    return pair.replace(links=[]) if is_too_long(pair) else pair


def _with_missing(text: Iterable[DocPair], gold: list[DocPair]) -> Iterator[DocPair]:
    """The text, then the gold pairs that it lacks."""
    missing = {pair_key(pair): pair for pair in gold}
    for pair in text:
        missing.pop(pair_key(pair), None)
        yield pair
    yield from missing.values()


def _above(threshold: float, compared: list[tuple[DocPair, DocPair]]) -> Iterator[tuple[DocPair, DocPair]]:
    for gold, predicted in compared:
        yield gold, replace(predicted, links=links_of(predicted.marginals > threshold))


def _best_threshold(compared: list[tuple[DocPair, DocPair]]) -> float:
    """The error rate is smoothed over nearby thresholds, since a few pairs make it a ragged curve."""
    errors = [LinkMetric().over(_above(threshold, compared))["aer"] for threshold in _THRESHOLDS]
    smooth = np.convolve(np.pad(errors, 2, mode="edge"), [1, 2, 3, 2, 1], mode="valid")
    return float(_THRESHOLDS[np.lexsort([np.abs(_THRESHOLDS - 0.5), smooth.round(6)])[0]])


def _summed_by_name(names: list[str], added: Floats) -> Reasons:
    distinct, places = np.unique(names, return_inverse=True)
    return distinct.tolist(), np.bincount(places, added.ravel()).astype(float)
