"""What the models of tags, queries and entities have in common: their scores come from a `Scorer` of either kind."""

from collections.abc import Mapping, Sequence
from typing import Any

from plait.data.files import PathLike
from plait.errors import InputError
from plait.features.encoder_scorer import EncoderScorer
from plait.features.encoding import Encoding
from plait.features.resources import Resources
from plait.features.scorer import Head, Scorer, Scoring
from plait.features.template_scorer import TemplateScorer
from plait.features.templates import Templates, tagging_templates
from plait.features.user_features import FeatureFunction
from plait.features.words import Words
from plait.kernels import Floats
from plait.store.model_file import ModelState
from plait.tasks.model import MOST_EPOCHS, TaskModel, default_training
from plait.tasks.sequences.answers import Answers
from plait.tasks.sequences.margins import check_cost, miss_cost_by_new_words, miss_cost_by_rarity, tag_costs
from plait.tasks.sequences.tagset import Tagset

_MARGIN = 1.0
# Phrases leave few words outside. Names and slots leave more than this share.
_OUTSIDE_PHRASES = 0.25
# In letters, on average. In Chinese, a word's first or last character says much of what it names.
_LONG_WORDS = 2.5


class ReadingModel(TaskModel):
    reader: Scorer[Words]
    # For each chain, the miss cost that it was trained with. Empty if that is not known.
    _miss_costs: Sequence[float] = ()

    def _choose(
        self, miss_cost: float | None, encoder: PathLike | None, freeze: bool, features: FeatureFunction | None
    ) -> None:
        if encoder is not None and features is not None:
            raise InputError("a feature function adds to the sparse features, so it cannot go with an encoder")
        self.miss_cost, self._encoding, self._function = check_cost(miss_cost), Encoding.of(encoder, freeze), features

    def _templates(self, tagsets: Sequence[Tagset], gold: Sequence[Answers], words: Words) -> list[str]:
        shares = [answers.share_outside for tagset, answers in zip(tagsets, gold) if tagset.scheme]
        phrases, forms = any(share < _OUTSIDE_PHRASES for share in shares), words.inputs[0]
        names = len(shares) == len(tagsets) and not phrases and sum(map(len, forms)) > _LONG_WORDS * len(forms)
        return tagging_templates(len(words.inputs), phrases, names) + self.resources.tagging_templates()

    def _costs(self, tagsets: Sequence[Tagset], gold: Sequence[Answers], words: Words) -> list[Floats]:
        """For each chain, [answer, state]. A few more sentences cannot tell the miss cost, so the earlier one stays."""

        def miss_cost(answers: Answers) -> float:
            return self._default_miss_cost(answers, words) if self.miss_cost is None else self.miss_cost

        if not (self._continues and self._miss_costs):
            self._miss_costs = [miss_cost(answers) if each.scheme else 0.0 for each, answers in zip(tagsets, gold)]
        margin = 0.0 if self._encoding or self.miss_cost == 0 else _MARGIN
        return [tag_costs(answers, margin, cost) for answers, cost in zip(gold, self._miss_costs)]

    def _default_miss_cost(self, answers: Answers, words: Words) -> float:
        by_rarity = self._encoding or self._continues
        return miss_cost_by_rarity(answers) if by_rarity else miss_cost_by_new_words(answers, words)

    def _prepare(
        self,
        heads: Sequence[Head],
        templates: Mapping[str, Templates],
        words: Words,
        has_dev: bool,
        most_epochs: int = MOST_EPOCHS,
    ) -> Scoring:
        count, encoding = self._count_in(new := len(words.lengths)), self._encoding
        self._settle_training(
            encoding.training(count, new) if encoding else default_training(count, has_dev, most_epochs=most_epochs)
        )
        if not self._continues:
            self.reader = (
                EncoderScorer(encoding) if encoding else TemplateScorer(templates, self.resources, self._function)
            )
        return self.reader.prepare(heads, words, self.training)

    def _cost_settings(self) -> dict[str, Any]:
        return {"miss_cost": self.miss_cost, "miss_costs": list(self._miss_costs)}

    def _with_reader(self, saved: ModelState) -> ModelState:
        return saved._replace(settings=saved.settings | self._cost_settings()).holding("reader", self.reader.to_saved())

    def _restore_reader(self, saved: ModelState, heads: Sequence[Head], inputs: int) -> None:
        self._miss_costs = [check_cost(float(each)) or 0.0 for each in saved.settings["miss_costs"]]
        if len(self._miss_costs) not in (0, sum(not head.pooled for head in heads)):
            raise ValueError("there must be one miss cost for each chain")
        part, self.resources = saved.part("reader"), Resources.from_saved(saved)
        is_sparse = "templates" in part.settings
        self.reader = (
            TemplateScorer.from_saved(part, heads, inputs, self.resources)
            if is_sparse
            else EncoderScorer.from_saved(part, heads)
        )
        self._encoding, self.is_trained = self.reader.encoding if isinstance(self.reader, EncoderScorer) else None, True

    def _use_features(self, function: Any) -> None:
        if not isinstance(self.reader, TemplateScorer) or not self.reader.user_features.name:
            super()._use_features(function)
        else:
            self.reader.user_features.use(function)
            self._function = self._arguments["features"] = function
