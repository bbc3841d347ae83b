"""Word alignment, from plain bitext alone or with a little gold."""

import copy
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict
from typing import IO, Any, Self

import numpy as np

from plait.data.files import PathLike, source_name
from plait.data.parallel.bitext import Bitext, Pair
from plait.data.parallel.links import Gold, Link, read_gold, score_links
from plait.data.streaming import chunks
from plait.errors import InputError, InputWarning
from plait.features.encoding import Encoding
from plait.graph.factor_graph import FactorGraph
from plait.graph.variables import Booleans, Variables
from plait.kernels import Floats, Ints
from plait.kernels.threads import ordered_map
from plait.learning.settings import Training
from plait.metrics.report import Report
from plait.store.model_file import ModelState
from plait.tasks.aligner.alignment import Alignment, Entry, as_line, entries_of, pair_score, score_alignments
from plait.tasks.aligner.decoding import best_threshold, choose_links
from plait.tasks.aligner.features import LinkFeatures
from plait.tasks.aligner.hmm import HMM_PASSES, Hmm
from plait.tasks.aligner.link_model import STRUCTURES, LinkModel
from plait.tasks.aligner.pairs import read_pairs, warning_if_long, with_missing
from plait.tasks.aligner.probabilities import WITHOUT_GOLD, add_links, calibrated
from plait.tasks.aligner.text import COMPOSING, Corpus
from plait.tasks.calibration import Calibration, Outcomes
from plait.tasks.model import OnProgress, TaskModel, check_choice, check_words, in_stage

_THRESHOLD_WITHOUT_GOLD = 0.45
# Without dev pairs, each of this many parts of the gold is held out in turn, until enough pairs have been scored.
_FOLDS, _ENOUGH_HELD_OUT = 4, 100
_PAIRS_AT_ONCE = 5_000


class Aligner(TaskModel):
    """`fit_text` needs no gold. `fit` also learns a discriminative model from gold links.

    Wherever there is a bitext, `target_text` may name a file of its target sentences. Wherever there is gold, `links`
    may name a Pharaoh or NAACL file that holds them, and `link_base` the number of a sentence's first word.

    Args:
        structure: for `fit`: "fertility", "matching", "itg", or "independent" links.
        encoder: for `fit`: a multilingual Hugging Face model or folder, whose word similarities become features.
    """

    task = "aligner"
    normalizer = COMPOSING
    _can_continue = False

    def __init__(self, structure: str = "fertility", encoder: PathLike | None = None, **training: Any) -> None:
        super().__init__(**training)
        self.structure = check_choice("structure", structure, STRUCTURES)
        self.link_model: LinkModel | None = None
        self._encoding = Encoding.of(encoder, freeze=encoder not in (None, "bilstm"))
        if encoder == "bilstm":
            raise InputError("the aligner needs a pretrained multilingual encoder, not bilstm")
        self._similarity: Any = None

    def _with(self, hmm: Hmm, link_model: LinkModel | None) -> Self:
        """A trained copy."""
        model = copy.copy(self)
        model.hmm, model.link_model, model.is_trained = hmm, link_model, True
        model.threshold = 0.5 if link_model else _THRESHOLD_WITHOUT_GOLD
        return model

    def _load_encoder(self, has_gold: bool) -> None:
        if self._encoding and not has_gold:
            raise InputError("an encoder's features are weighed on gold links, and there are none")
        if self._encoding:
            from plait.tasks.aligner.similarity import Similarity

            self._similarity = Similarity.named(self._encoding.name)

    def fit_text(self, text: Bitext, target_text: PathLike | None = None, progress: OnProgress = None) -> Self:
        """Train the HMM aligners. Of the training settings, only `epochs` applies."""
        self._fit_text(text, target_text, progress)
        return self

    def fit(
        self,
        train: Bitext,
        dev: Bitext | None = None,
        progress: OnProgress = None,
        text: Bitext = (),
        parallel_text: PathLike | None = None,
        target_text: PathLike | None = None,
        links: PathLike | None = None,
        link_base: int | None = None,
    ) -> Self:
        """`text` is plain bitext, or its source side if `parallel_text` has the target. `dev` holds its own links."""
        pairs, golds = read_gold(train, target_text, links, link_base)
        dev_pairs, dev_golds = ([], []) if dev is None else read_gold(dev, link_base=link_base)
        corpus = Corpus.of(warning_if_long(pairs, source_name(train)))
        examples = np.flatnonzero((corpus.cells > 0) & [bool(gold.possible) for gold in golds])
        if not len(examples):
            raise InputError("there are no pairs with links to train on", source_name(train))
        self._load_encoder(has_gold=True)
        everything = with_missing(read_pairs(text, parallel_text), pairs + dev_pairs)
        self._fit_hmm(everything, source_name(train), HMM_PASSES, progress)
        cosines, dev_cosines = self._cosines(pairs), self._cosines(dev_pairs)
        training = self._settle_training(Training(epochs=8, batch_size=4, learning_rate=0.2, l2=0.5))
        self._warn_of_unreachable(corpus, golds)

        def features_of(chosen: Ints) -> LinkFeatures:
            return LinkFeatures.of(self.hmm, corpus.batch(chosen), cosines=among(cosines, chosen))

        def dev_grids() -> list[Floats]:
            return self._grids(Corpus.of(dev_pairs), cosines=dev_cosines)

        def dev_score() -> float:
            return 100 - score_links(map(self._decoder(), dev_grids()), dev_golds)["aer"]

        def fit_links(chosen: Ints, stage: str) -> None:
            self.link_model = LinkModel.untrained(self.structure)
            rate = dev_score if dev_pairs else None
            self.link_model.fit(features_of, corpus.cells, golds, chosen, training, rate, in_stage(stage, progress))

        grids: list[Floats] = []
        for fold in range(_FOLDS if dev is None and len(examples) >= _FOLDS else 0):
            if len(grids) < _ENOUGH_HELD_OUT:
                held_out = examples[fold::_FOLDS]
                fit_links(np.setdiff1d(examples, held_out), f"fold {fold + 1}")
                grids += self._grids(Corpus.of(pairs[each] for each in held_out), cosines=among(cosines, held_out))
                dev_golds += [golds[each] for each in held_out]
        self.threshold = 0.5
        fit_links(examples, "links")
        self.threshold, outcomes = best_threshold(grids := grids or dev_grids(), dev_golds), Outcomes()
        for grid, gold in zip(grids, dev_golds):
            add_links(outcomes, grid, choose_links(grid, self.threshold), gold)
        self.calibrations = Calibration.fit(outcomes)
        return self

    def predict(
        self,
        inputs: Bitext,
        target_text: PathLike | None = None,
        decode: str = "threshold",
        threshold: float | None = None,
    ) -> list[Alignment]:
        """One alignment for each pair. One with an empty side, or with one that is too long, has no links.

        Args:
            decode: "threshold" keeps every link whose marginal is above `threshold`, and "matching" the one-to-one
                links that pass it by most in all. The default threshold is the model's own.
        """
        self._require_training()
        return list(self._stream(inputs, target_text, decode, threshold))

    def graph(self, inputs: Bitext, target_text: PathLike | None = None) -> FactorGraph:
        """The graph whose marginals `predict` compares with `threshold`, with an item for each pair.

        Returns:
            A graph whose part "links" is `Booleans` (B, n, m), as [source, target]. A pair with an empty side, or one
            that is too long, is all padding. After `fit_text` the links are independent, each with the mean of its
            probabilities under the two HMMs.

        Raises:
            InputError: as for `predict`, or no pair has words on both sides.
        """
        self._require_training()
        pairs = list(read_pairs(inputs, target_text))
        corpus = Corpus.of(pairs, self.normalizer)
        check_words(int(corpus.cells.sum()), inputs)
        batch = corpus.batch(np.arange(len(pairs)))
        links: Variables
        if self.link_model:
            graph, links, _ = self.link_model.graph(LinkFeatures.of(self.hmm, batch, cosines=self._cosines(pairs)))
        else:
            graph = FactorGraph(links := Booleans(_log_odds(self.hmm.probabilities(batch)), batch.live))
        return graph._named({"links": links})

    def evaluate(
        self,
        gold: Bitext,
        target_text: PathLike | None = None,
        links: PathLike | None = None,
        link_base: int | None = None,
        decode: str = "threshold",
        threshold: float | None = None,
    ) -> Report:
        """The alignment error rate, precision against the possible links, recall against the sure, and calibration."""
        self._require_training()
        pairs, golds = read_gold(gold, target_text, links, link_base)
        return self._score(list(warning_if_long(pairs, source_name(gold))), golds, decode, threshold)

    def lexicon(self, inputs: Bitext, target_text: PathLike | None = None) -> list[Entry]:
        """What translates what in this text: (source, target, links, P(target | source), P(source | target)).

        Words are in lower case. Entries come by source word, the one with the most links first.
        """
        self._require_training()
        return entries_of(self._stream(inputs, target_text, "threshold", None))

    def _examples_in(self, source: Any) -> list[Any]:
        return [(pair.source, pair.target, str(gold)) for pair, gold in zip(*read_gold(source)) if len(pair)]

    def _lines_of(
        self, corpus: Corpus, probabilities: bool, decode: str = "threshold", scores: bool = False
    ) -> Iterator[str]:
        """The output for a corpus that is already in memory."""
        for start in range(0, len(corpus.cells), _PAIRS_AT_ONCE):
            for grid in self._grids(corpus, range(start, min(start + _PAIRS_AT_ONCE, len(corpus.cells)))):
                shares = calibrated(grid, self.calibrations["links"]) if probabilities else None
                yield as_line(self._decoder(decode)(grid), shares, pair_score(grid) if scores else None)

    def _write_predictions(
        self,
        source: PathLike,
        out: IO[str],
        target_text: PathLike | None = None,
        decode: str = "threshold",
        threshold: float | None = None,
        probabilities: bool = False,
        scores: bool = False,
    ) -> None:
        for found in self._stream(source, target_text, decode, threshold):
            shares = found.probabilities if probabilities else None
            out.write(as_line(found.links, shares, found.score if scores else None))
            out.flush()

    def _drawable(self, source: PathLike) -> Iterator[Alignment]:
        return self._stream(source, None, "threshold", None)

    def _fit_text(self, text: Bitext, target_text: PathLike | None, progress: OnProgress) -> Corpus:
        self._load_encoder(has_gold=False)
        passes = self._choices.get("epochs", HMM_PASSES)
        return self._fit_hmm(read_pairs(text, target_text), source_name(text), passes, progress)

    def _fit_hmm(self, pairs: Iterable[Pair], name: str, passes: int, progress: OnProgress) -> Corpus:
        corpus = Corpus.of(pairs)
        if not corpus.cells.any():
            raise InputError("there are no pairs with words on both sides to train on", name)
        self.hmm, self.link_model = Hmm.fit(corpus, passes, progress), None
        self.normalizer, self.threshold, self.is_trained = COMPOSING, _THRESHOLD_WITHOUT_GOLD, True
        self.calibrations = Calibration(links=WITHOUT_GOLD)
        return corpus

    def _stream(
        self, inputs: Bitext, target_text: PathLike | None, decode: str, threshold: float | None
    ) -> Iterator[Alignment]:
        return self._alignments(chunks(read_pairs(inputs, target_text), len, inputs), self._decoder(decode, threshold))

    def _alignments(self, parts: Iterable[list[Pair]], decoder: Callable[[Floats], list[Link]]) -> Iterator[Alignment]:
        for chunk, grids in self._over(Aligner._grids_of, parts):
            for pair, grid in zip(chunk, grids):
                yield Alignment(
                    pair.source, pair.target, decoder(grid), calibrated(grid, self.calibrations["links"]), grid
                )

    def _grids_of(self, pairs: Sequence[Pair]) -> list[Floats]:
        return self._grids(Corpus.of(pairs, self.normalizer), cosines=self._cosines(pairs))

    def _decoder(self, decode: str = "threshold", threshold: float | None = None) -> Callable[[Floats], list[Link]]:
        one_to_one = check_choice("decode", decode, ("threshold", "matching")) == "matching"
        if threshold is not None and not 0 <= threshold <= 1:
            raise InputError(f"the threshold must be from 0 to 1, not {threshold}")
        return lambda grid: choose_links(grid, self.threshold if threshold is None else threshold, one_to_one)

    def _cosines(self, pairs: Sequence[Pair]) -> list[Floats]:
        return self._similarity(pairs, self.normalizer) if self._similarity else []

    def _grids(
        self,
        corpus: Corpus,
        wanted: Sequence[int] | None = None,
        tags: Corpus | None = None,
        cosines: Sequence[Floats] = (),
    ) -> list[Floats]:
        """Each pair's link probabilities."""

        def solve(group: Ints) -> Floats:
            batch = corpus.batch(group)
            if self.link_model:
                features = LinkFeatures.of(self.hmm, batch, tags and tags.batch(group), among(cosines, group))
                return self.link_model.probabilities(features)
            return self.hmm.probabilities(batch)

        wanted = range(len(corpus.cells)) if wanted is None else wanted
        groups, grids = corpus.groups(np.array(wanted, dtype=np.int64)), dict.fromkeys(wanted, np.zeros((0, 0)))
        for group, padded in zip(groups, ordered_map(solve, groups)):
            for pair, grid in zip(group.tolist(), padded):
                grids[pair] = grid[: corpus.source.lengths[pair], : corpus.target.lengths[pair]]
        return list(grids.values())

    def _score(
        self, pairs: list[Pair], golds: list[Gold], decode: str = "threshold", threshold: float | None = None
    ) -> Report:
        alignments = self._alignments(chunks(pairs, len), self._decoder(decode, threshold))
        return score_alignments(alignments, golds) | {"pairs": sum(map(bool, pairs))}

    def _warn_of_unreachable(self, corpus: Corpus, golds: Sequence[Gold]) -> None:
        if self.structure in ("matching", "itg"):
            model, sure, held = LinkModel.untrained(self.structure), 0, 0
            for group in corpus.groups():
                own = [golds[each] for each in group]
                sure += sum(len(gold.sure) for gold in own)
                held += int((model.gold_states(LinkFeatures.of(self.hmm, corpus.batch(group)), own) == 1).sum())
            if held < sure:
                fault = f"{sure - held:,} of {sure:,} sure links do not fit the structure {self.structure}"
                warnings.warn(f"{fault}; training goes without them", InputWarning, stacklevel=3)

    def describe(self) -> dict[str, Any]:
        self._require_training()
        with_gold = {"structure": self.structure, "training": asdict(self.training)} if self.link_model else {}
        with_gold |= {"encoder": self._encoding.name} if self._encoding else {}
        sizes = {"word_pairs": len(self.hmm.lexicon.pairs), "threshold": self.threshold}
        return {"task": self.task, "supervised": bool(self.link_model), **sizes, **with_gold}

    def _to_saved(self) -> ModelState:
        settings = {key: value for key, value in self.describe().items() if key != "task"}
        saved = ModelState(
            self.task, settings, self.hmm.arrays() | (self.link_model.arrays() if self.link_model else {})
        )
        return saved.holding("similarity", self._similarity.to_saved()) if self._similarity else saved

    @classmethod
    def _from_saved(cls, saved: ModelState) -> Self:
        settings = saved.settings
        model = cls(settings["structure"], **settings["training"]) if saved.flag("supervised") else cls()
        model.hmm, model.threshold, model.is_trained = Hmm.from_saved(saved), float(settings["threshold"]), True
        if saved.flag("supervised"):
            model.link_model = LinkModel.from_saved(saved, model.structure)
        if "encoder" in settings:
            from plait.tasks.aligner.similarity import Similarity

            model._encoding = Encoding(str(settings["encoder"]), freeze=True)
            model._similarity = Similarity.from_saved(saved.part("similarity"))
        return model


def among(cosines: Sequence[Floats], chosen: Ints) -> list[Floats]:
    return [cosines[each] for each in chosen] if cosines else []


def _log_odds(probabilities: Floats) -> Floats:
    """They stay finite, so that other factors and evidence can overrule them."""
    on = probabilities.astype(np.float64).clip(1e-30, 1 - 1e-7)
    return np.log(on) - np.log1p(-on)
