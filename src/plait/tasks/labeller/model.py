"""A chain of labels for each head, with a table between each pair of heads (Sutton, McCallum and Rohanimanesh 2007).

    score(y) = Σ_heads Σ_t [ word_t(y_t) + transition(y_t-1, y_t) ] + Σ_pairs Σ_t coupling(y_t, y'_t)

A last head may have one label for the whole text, which is coupled to every word (Jeong and Lee 2008).
"""

import itertools
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from types import SimpleNamespace
from typing import Any, ClassVar

import numpy as np

from plait.data.doc import Doc, Predicted
from plait.data.location import SourceLocation
from plait.data.marks import Marks
from plait.errors import InputError
from plait.factors.chain import Chain
from plait.factors.table import Table
from plait.features.rules import read_rules
from plait.features.scorer import Head
from plait.features.templates import Templates, tagging_templates
from plait.features.weights import widened, zeros
from plait.features.words import Batch
from plait.graph.variables import Variables
from plait.inference.dual_decomposition import dual_decomposition
from plait.kernels import Bools, Floats, Ints
from plait.learning.likelihood import Inference, Source
from plait.learning.settings import Training
from plait.learning.weights import Linear, Weights
from plait.tasks.base.batch import Evidence, TaskBatch, TaskGraph, TaskPosterior
from plait.tasks.base.options import Options
from plait.tasks.base.saving import require_shape
from plait.tasks.base.settings import learnt
from plait.tasks.base.training import TrainingData, engine
from plait.tasks.base.words import EncodedWords, WordTask
from plait.tasks.calibration import Outcomes
from plait.tasks.labeller import finding, margins
from plait.tasks.labeller.beliefs import ChainBeliefs, Tagging, add_tagging
from plait.tasks.labeller.constrained import Revision, revised
from plait.tasks.labeller.constraints import LabelConstraints
from plait.tasks.labeller.explanation import explain_labels
from plait.tasks.labeller.fields import FieldConstraints
from plait.tasks.labeller.tagset import Tagset
from plait.tasks.labeller.tokens import labels_on_words, tagging_on_tokens

_ITERATIONS, _DUAL_ITERATIONS = 2, 50
# For prose, and for queries, in which capitals do not tell a new name, so that its context has to.
_MARGINS, _DROPOUTS = {False: 1.0, True: 2.0}, {False: 0.05, True: 0.25}
# Phrases leave few words outside. Names and slots leave more than this share.
_OUTSIDE_PHRASES = 0.25
# In letters, on average. In Chinese, a word's first or last character says much of what it names.
_LONG_WORDS = 2.5
# The most that queries have, on average.
_QUERY_WORDS = 12
# So many sentences learn as much from batches twice as large and a pass fewer, in half the time.
_LARGE_CORPUS = 8_000
_UNRATED = Predicted()


@dataclass(eq=False)
class LabelGraph(TaskGraph):
    """`codes` has, for each head, the batch's rows in the table of what its docs give."""

    codes: Sequence[Ints] = ()


@dataclass(eq=False, kw_only=True)
class Labeller(WordTask):
    skips_marks: ClassVar[bool] = True

    tagsets: list[Tagset] = learnt([])
    transitions: list[Weights] = learnt([])
    couplings: list[Weights] = learnt([])
    # For each chain, the one that it was trained with. Empty if that is not known.
    miss_costs: list[float] = learnt([])
    # While training: the text is in one case, or has slots in sentences so short that people type them carelessly.
    reads_queries: bool = learnt(False, saved=False)
    # Of the spans of the first head, if there are any.
    field_constraints: FieldConstraints | None = learnt()

    def __post_init__(self) -> None:
        super().__post_init__()
        margins.check_cost(getattr(self, "miss_cost", None))

    @property
    @abstractmethod
    def chain_columns(self) -> Sequence[str]:
        """For each chain, the column of a doc that holds its labels."""

    @property
    def part_names(self) -> Sequence[str]:
        """For each head, its name in the graph."""
        return ["tags"]

    @property
    def coupled_pairs(self) -> Sequence[tuple[int, int]]:
        return ()

    def heads(self) -> list[Head]:
        return [Head(tagset.states, groups=tagset.by_type, is_choice=True) for tagset in self.tagsets]

    def initialize(self, docs: TrainingData) -> EncodedWords:
        docs.rules = docs.rules or read_rules(getattr(self, "rules", None))
        encoded = self.training_words(docs, docs.lexicon)
        tagsets = self.fit_labels(docs, encoded)
        new = [state for tagset, old in zip(tagsets, self.tagsets) for state in tagset.states[len(old) :]]
        if new and self.encoding:
            raise InputError(f"a trained model with an encoder cannot take a new label, such as {new[0]!r}")
        self.tagsets = tagsets
        has_slots = bool(tagsets[0].scheme) and encoded.given[0].share_outside >= _OUTSIDE_PHRASES
        is_short = bool(encoded.words.lengths.mean() <= _QUERY_WORDS)
        self.reads_queries = self.normalizer.folds_case or (has_slots and is_short)
        self.grow_tables()
        self.field_constraints = self.fit_constraints(docs, encoded) or None
        encoded.costs = self.costs(encoded)
        return self.prepare(docs, encoded, self.training_heads(encoded))

    def opens_text(self, encoded: EncodedWords) -> Bools:
        """Which items are the first of a text."""
        return np.ones(len(encoded.sizes), dtype=bool)

    def fit_constraints(self, docs: TrainingData, encoded: EncodedWords) -> FieldConstraints | None:
        """Those that the rules state, and with the setting `constraints` those that the docs bear out."""
        if not hasattr(self, "constraints") or len(self.chain_columns) > 1 or not self.tagsets[0].scheme:
            return None
        opens, states, opened = self.opens_text(encoded), encoded.given[0].states, self.tagsets[0].opened
        intents, earlier = {intent for tagset in self.tagsets[1:] for intent in tagset.states}, self.field_constraints
        records = finding.records_of(docs, opens, encoded.words, states, opened, intents)
        if self.is_trained:
            finding.check_against(dict.fromkeys(earlier.stated if earlier else (), SourceLocation()), records)
            return earlier and finding.still_holding(earlier, records)
        stated = finding.stated_in(docs.rules, self.tagsets[0].types, intents)
        finding.check_against(stated, records)
        constraints = replace(finding.found_in(records if self.constraints else []), stated=list(stated))
        if constraints.covers == "tokens":
            constraints.at_spaces = finding.spaces_weight(encoded, self.tagsets[0].roles[1, states] > 0)
        return constraints

    def field_names(self) -> list[str]:
        """The columns of `--fields`."""
        if not self.tagsets[0].scheme:
            raise InputError("--fields has a column for each type of span, and this model's tags mark no spans")
        return self.tagsets[0].types

    def training_heads(self, encoded: EncodedWords) -> list[Head]:
        return self.heads()

    def fit_labels(self, docs: TrainingData, encoded: EncodedWords, spans: bool | None = None) -> list[Tagset]:
        """Set what the docs give for each head, and return the tag sets, in which earlier states keep their numbers."""
        marks, tagsets, encoded.given = docs.options.marks, [], []
        for head in range(len(self.chain_columns)):
            labels, fault = self.word_labels(encoded, head, marks), partial(self.fault, encoded, head)
            tagset, gold = LabelConstraints.fit(
                labels, marks, fault, self.tagsets[head] if self.tagsets else None, spans
            )
            tagsets.append(tagset)
            encoded.given.append(gold)
        encoded.answers = min(map(LabelConstraints.count_answers, encoded.given, tagsets))
        return tagsets

    def word_labels(self, encoded: EncodedWords, head: int, marks: Marks) -> list[list[str]]:
        labels = [doc.column(self.chain_columns[head]) for doc in encoded.docs]
        inside = "M" if encoded.joins is not None and any(tag[0] == "M" for tag in itertools.chain(*labels)) else "I"
        for item, owners in encoded.owners.items():
            labels[item] = labels_on_words(labels[item], owners, marks, inside)
        return labels

    def fault(self, encoded: EncodedWords, head: int, cause: str, item: int, word: int) -> InputError:
        return encoded.docs[item].location.fault(cause, next(iter(encoded.owners_of(item)[word:]), 0))

    def grow_tables(self) -> None:
        def grown(tables: Sequence[Weights], shapes: Sequence[tuple[int, int]]) -> list[Weights]:
            return [widened(old, *shape) for old, shape in zip(tables or itertools.repeat(zeros(0, 0)), shapes)]

        self.transitions = grown(self.transitions, self.transition_shapes)
        self.couplings = grown(self.couplings, self._coupling_shapes)

    @property
    def transition_shapes(self) -> list[tuple[int, int]]:
        return [(len(tagset), len(tagset)) for tagset in self.tagsets[: len(self.chain_columns)]]

    @property
    def _coupling_shapes(self) -> list[tuple[int, int]]:
        return [(len(self.tagsets[a]), len(self.tagsets[b])) for a, b in self.coupled_pairs]

    def costs(self, encoded: EncodedWords) -> list[Floats]:
        """For each head, [code, state]. A few more sentences cannot tell the miss cost, so the earlier one stays."""
        chosen = getattr(self, "miss_cost", None)
        if not self.miss_costs:
            chains = zip(self.chain_columns, self.tagsets, encoded.given)
            self.miss_costs = [
                0.0 if not tagset.scheme else self.default_miss_cost(gold, encoded) if chosen is None else chosen
                for _, tagset, gold in chains
            ]
        margin = 0.0 if self.encoding or chosen == 0 else _MARGINS[self.reads_queries and not self.is_trained]
        return [margins.tag_costs(gold, margin, cost) for gold, cost in zip(encoded.given, self.miss_costs)]

    def default_miss_cost(self, gold: LabelConstraints, encoded: EncodedWords) -> float:
        if self.encoding or self.is_trained:
            return margins.miss_cost_by_rarity(gold)
        return margins.miss_cost_by_new_words(gold, encoded.words)

    def default_training(self, docs: TrainingData) -> Training:
        defaults = super().default_training(docs)
        if not self.encoding and self.examples - docs.earlier >= _LARGE_CORPUS:
            defaults = replace(defaults, batch_size=32, epochs=defaults.epochs * 4 // 5)
        if self.encoding or docs.choices.get("optimizer") == "lbfgs" or getattr(self, "miss_cost", None) == 0:
            return defaults
        # Under dropout even a sentence that is already right moves the weights, and a few more may be one-sided.
        is_small_addition = self.examples < 2 * docs.earlier
        return defaults if is_small_addition else replace(defaults, dropout=_DROPOUTS[self.reads_queries])

    def templates(self, encoded: EncodedWords) -> Mapping[str, Templates]:
        chains, forms = list(zip(self.chain_columns, self.tagsets, encoded.given)), encoded.words.inputs[0]
        shares = [gold.share_outside for _, tagset, gold in chains if tagset.scheme]
        phrases, inputs = any(share < _OUTSIDE_PHRASES for share in shares), len(encoded.words.inputs)
        names = len(shares) == len(chains) and not phrases and sum(map(len, forms)) > _LONG_WORDS * len(forms)
        texts = tagging_templates(inputs, phrases, names, self.reads_queries)
        return {"words": Templates(texts + self.resources.tagging_templates(), inputs)}

    def algorithm(self) -> Inference:
        return engine(getattr(self, "inference", "exact") if self.couplings else "exact", _ITERATIONS)

    def scored(self, encoded: EncodedWords, options: Options) -> EncodedWords:
        encoded.given = self.kept_labels(encoded) if options.keep else ()
        encoded = super().scored(encoded, options)
        encoded.by_role = self.field_constraints.word_scores(encoded) if self.field_constraints else None
        return encoded

    def kept_labels(self, encoded: EncodedWords) -> list[LabelConstraints]:
        kept = []
        for head, tagset in enumerate(self.tagsets):
            labels = self.word_labels(encoded, head, Marks.for_keeping(tagset.written))
            kept.append(LabelConstraints.to_keep(labels, tagset, partial(self.fault, encoded, head)))
        return kept

    def labelled_tokens(self, doc: Doc) -> list[int]:
        rows = enumerate(zip(*map(doc.column, self.chain_columns)))
        return [token for token, labels in rows if set(labels) - {"_", "?"}]

    def build(self, batch: TaskBatch) -> TaskGraph:
        encoded, words = batch.encoded, Batch.of(batch.encoded.words, batch.items)
        codes = [
            words.take(given.codes) if head < len(self.transitions) else given.codes[batch.items, None]
            for head, given in enumerate(encoded.given)
        ]
        parts: dict[int, Any] = {}
        sources: list[Source] = []
        for head, (tagset, traced) in enumerate(zip(self.tagsets, encoded.score(words))):
            if batch.is_training and len(tagset) == 1 and head + 1 < len(self.tagsets):
                # There is nothing to learn here, as with queries that have no slots.
                continue
            scores = traced.scores + encoded.costs[head][codes[head]] if batch.is_training else traced.scores
            if head < len(self.transitions):
                scores = self.with_word_constraints(scores, tagset, batch, words)
                parts[head] = tagset.chain(scores, self.transitions[head].values, words.lengths)
                sources.append((self.transitions[head], parts[head], "transition"))
            else:
                parts[head] = Variables(scores)
            sources.append((traced, parts[head]))
        tables = {
            coupling: Table(coupling.values, parts[a].variables, parts[b].variables)
            for (a, b), coupling in zip(self.coupled_pairs, self.couplings)
            if a in parts and b in parts
        }
        names = self.part_names
        labels = {name: tagset.states for name, tagset in zip(names, self.tagsets)}
        named = {names[head]: part for head, part in parts.items()}
        return LabelGraph(named, [*sources, *tables.items()], list(tables.values()), labels, codes)

    def with_word_constraints(self, scores: Floats, tagset: Tagset, batch: TaskBatch, words: Batch) -> Floats:
        if batch.encoded.by_role is not None:
            scores = scores + batch.encoded.by_role[words.positions] @ tagset.roles
        if not batch.is_training and batch.encoded.joins is not None:
            scores = scores + tagset.without_boundaries(words.take(batch.encoded.joins) == 1)
        return scores

    def observe(self, graph: Any, batch: TaskBatch) -> Evidence:
        evidence = {}
        for name, given, codes in zip(self.part_names, batch.encoded.given, graph.codes):
            if name in graph.parts:
                is_whole = (states := given.observation(codes)).dtype != bool
                evidence[graph[name] if is_whole and len(graph.parts) == 1 else graph[name].variables] = states
        return evidence

    def detacher(self, encoded: EncodedWords) -> Callable[[TaskBatch], TaskBatch] | None:
        """Only `Linear` scores follow the weights, and a subclass with its own graph may read more of the examples."""
        is_plain = (type(self).build, type(self).observe) == (Labeller.build, Labeller.observe)
        is_linear = all(isinstance(scores, Linear) for scores in encoded.scores(np.arange(1)))
        return self._detached if is_plain and is_linear else None

    def _detached(self, batch: TaskBatch) -> TaskBatch:
        encoded, words = batch.encoded, Batch.of(batch.encoded.words, batch.items)
        scores, positions = encoded.score(words), words.positions[words.positions >= 0]
        given = [
            replace(labels, codes=labels.codes[positions if head < len(self.transitions) else batch.items])
            for head, labels in enumerate(encoded.given)
        ]
        alone: Any = object.__new__(EncodedWords)
        alone.words, alone.given = SimpleNamespace(lengths=words.lengths, starts=None), given
        alone.costs, alone.joins, alone.score = encoded.costs, None, lambda _: scores
        alone.by_role = None if encoded.by_role is None else encoded.by_role[positions]
        return batch._replace(encoded=alone, items=np.arange(len(batch.items)))

    def annotate(self, batch: TaskBatch, posterior: TaskPosterior) -> None:
        for head, (states, chain) in enumerate(self.decoded(batch, posterior)):
            if is_rated := batch.options.probabilities:
                beliefs = ChainBeliefs.of(
                    chain, self.calibrations.under(f"{head}."), batch.encoded.novelty[batch.items]
                )
                taggings = beliefs.taggings(self.tagsets[head], states, batch.options.n_best)
            else:
                taggings = [(tags, _UNRATED) for tags in self.tagsets[head].tags(states, chain.lengths)]
            self.write_taggings(batch, head, taggings)
            if self.field_constraints:
                novelty = batch.encoded.novelty[batch.items] if is_rated else np.zeros(len(states))
                self.constrain(batch, ChainBeliefs.of(chain, self.calibrations.under("0."), novelty), states, is_rated)

    def constrain(
        self, batch: TaskBatch, beliefs: ChainBeliefs, states: Ints, is_rated: bool = True
    ) -> Revision | None:
        """Write anew those taggings of the first head on which the constraints bear."""
        assert self.field_constraints
        revision = revised(self.field_constraints, self.tagsets[0], beliefs, states, batch, is_rated)
        if revision:
            taggings = revision.beliefs.taggings(self.tagsets[0], revision.states, batch.options.n_best)
            taggings = taggings if is_rated else [(tags, _UNRATED) for tags, _ in taggings]
            self.write_taggings(batch._replace(items=batch.items[revision.items]), 0, taggings)
        return revision

    def decoded(self, batch: TaskBatch, posterior: TaskPosterior) -> list[tuple[Ints, Chain]]:
        """For each chain, its best states, and what is believed of it."""
        chains = [posterior.structure(name) for name in self.part_names]
        if not self.couplings:
            return [(chain.argmax, chain) for chain in chains]
        graph, is_dual = posterior.graph, batch.options.decode == "dual"
        result = dual_decomposition(graph.factor_graph, _DUAL_ITERATIONS) if is_dual else posterior.result
        return list(zip(map(result.decode, graph.parts.values()), chains))

    def write_taggings(self, batch: TaskBatch, head: int, taggings: Sequence[Tagging]) -> None:
        """A token that was not read keeps any label that it was predicted to have before."""
        column, owners = self.chain_columns[head], batch.encoded.owners
        for item, doc, tagging in zip(batch.items.tolist(), batch.docs, taggings):
            if item in owners:
                before = doc.column(column), doc.predicted.get(column, _UNRATED)
                tagging = tagging_on_tokens(tagging, owners[item], self.tagsets[head].scheme, before)
            doc.annotate(column, tagging[0], *tagging[1])

    def add_outcomes(self, outcomes: Outcomes, gold: list[Doc], options: Options) -> None:
        docs, asked, marks = list(map(self.tokens_alone, gold)), Options(probabilities=True, n_best=1), options.marks
        self.decode(docs, encoded := self.encode(docs, asked), asked)
        for item, (right, doc, novelty) in enumerate(zip(gold, docs, encoded.novelty.tolist())):
            knows_intent = right.intent is not None and marks.options(right.intent) == (right.intent,)
            if knows_intent and doc.intent_probability is not None:
                outcomes.add("intents", [doc.intent_probability], [doc.intent == right.intent], novelty)
            for head, column in enumerate(self.chain_columns):
                known = [label if marks.options(label) == (label,) else None for label in right.column(column)]
                tagging = doc.column(column), doc.predicted[column]
                add_tagging(outcomes, f"{head}.", tagging, known, set(encoded.owners_of(item)), novelty)
                for best in tagging[1].n_best or ():
                    if None not in known and (knows_intent or "intent" not in best):
                        is_right = best["tags"] == known and best.get("intent") in (None, right.intent)
                        outcomes.add(f"{head}.taggings", [best["probability"]], [is_right], novelty)

    def tokens_alone(self, doc: Doc) -> Doc:
        """A copy without its labels, but with the tokens that they belong to."""
        return doc.without(*self.chain_columns)

    def explanation(self, doc: Doc, options: Options) -> list[dict[str, Any]]:
        """For a label of the whole text, and then for each token and chain."""
        self.decode([doc], encoded := self.encode([doc], options), options)
        return explain_labels(self, encoded, self.infer(TaskBatch.of_all(encoded, options)))

    def summary(self) -> dict[str, Any]:
        costs = {"miss_cost": getattr(self, "miss_cost", None), "miss_costs": self.miss_costs}
        constraints = self.field_constraints.describe() if self.field_constraints else {}
        return {**self.scorer.describe(), **constraints, "training": costs}

    def check(self) -> None:
        if len(self.tagsets) != len(self.part_names) or len(self.miss_costs) not in (0, len(self.chain_columns)):
            raise ValueError("there must be one tag set for each head, and one miss cost for each chain")
        for cost in self.miss_costs:
            margins.check_cost(cost)
        shapes = self.transition_shapes + self._coupling_shapes
        for table, shape in zip(self.transitions + self.couplings, shapes, strict=True):
            require_shape(table, *shape)
