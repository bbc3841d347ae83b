"""What a model knows of words from outside its training data: vectors, lists of names, regexes, an embedder."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from plait.data.annotations.rasa import Lexicon
from plait.data.files import PathLike, is_path
from plait.features.embedding.embedder import Embedder
from plait.features.gazetteer import Gazetteer
from plait.features.patterns import Patterns, SentenceText
from plait.features.word_classes import WordClasses
from plait.features.words import LookedUp, Words

# Files, or what another model has made of them.
Vectors = PathLike | WordClasses | None
NameLists = PathLike | Sequence[PathLike] | Gazetteer | None
EmbedderSource = PathLike | Embedder | None


class Resources(NamedTuple):
    vectors: WordClasses | None = None
    gazetteer: Gazetteer | None = None
    patterns: Patterns | None = None
    embedder: Embedder | None = None

    @classmethod
    def read(
        cls, vectors: Vectors, gazetteer: NameLists, training: Sequence[str], lexicon: Lexicon | None = None
    ) -> "Resources":
        """The lookups of a `lexicon` join the lists of names."""
        lookups, regexes = (lexicon.lookups, lexicon.regexes) if lexicon else ({}, {})
        if (gazetteer or lookups) and not isinstance(gazetteer, Gazetteer):
            paths: Any = [gazetteer] if is_path(gazetteer) else gazetteer or []
            gazetteer = Gazetteer.read(paths, lookups)
        if vectors is not None and not isinstance(vectors, WordClasses):
            vectors = WordClasses.read(vectors, training)
        names = gazetteer if isinstance(gazetteer, Gazetteer) else None
        return cls(vectors, names, Patterns(regexes) if regexes else None)

    def holds(self, lexicon: Lexicon) -> bool:
        """Whether it has all of these lookups and regexes."""
        names, known = [name for table in lexicon.lookups.values() for name in table], self._regexes
        has_names = not names or (self.gazetteer is not None and self.gazetteer.holds(names))
        return has_names and all(set(texts) <= set(known.get(name, ())) for name, texts in lexicon.regexes.items())

    @property
    def _regexes(self) -> dict[str, list[str]]:
        return self.patterns.named if self.patterns else {}

    @property
    def matches(self) -> list[str]:
        """The attributes that give a word's place in a listed name, or in the match of a regex."""
        return (["name"] if self.gazetteer else []) + (self.patterns.attributes if self.patterns else [])

    def matched(self, words: Words, sentences: Iterable[SentenceText]) -> Words:
        """Give the words the attributes of the regexes, which need the text that they came from."""
        if self.patterns:
            words.looked_up |= self.patterns.of(sentences, len(words.inputs[0]))
        return words

    @property
    def classes(self) -> list[str]:
        """The attributes that the vectors give, from the coarsest to the finest."""
        return [f"class{number + 1}" for number in range(self.vectors.classes.shape[1] if self.vectors else 0)]

    def look_up(self, words: Words, in_training: bool = False) -> Words:
        """Give the words the attributes `classes`, and "name"."""
        if not len(words.inputs[0]):
            self.matched(words, [])
        if self.vectors and self.classes[0] not in words.looked_up:
            words.looked_up |= dict(zip(self.classes, map(LookedUp, self.vectors.of(words.inputs[0]).T)))
        if self.gazetteer and "name" not in words.looked_up:
            match = self.gazetteer.in_training if in_training else self.gazetteer.of
            words.looked_up["name"] = LookedUp(match(words.inputs[0], words.lengths), self.gazetteer.labels)
        return words

    def tagging_templates(self) -> list[str]:
        texts = [f"{name}[0]{shape}" for name in self.classes for shape in ("", " shape[0]")]
        texts += [f"{name}[{at}]" for name in self.classes[1::2] for at in (-1, 1)]
        for match in self.patterns.attributes if self.patterns else ():
            texts += [f"{match}[0]", f"word[-1] {match}[0]"]
        if self.gazetteer:
            texts += ["name[0]", "name[0] shape[0]", "name[-1]", "name[1]", "word[-1] name[0]"]
        return texts

    def describe(self) -> dict[str, Any]:
        sizes: dict[str, Any] = {"vectors": len(self.vectors.words)} if self.vectors else {}
        sizes |= {"embedder": self.embedder.name} if self.embedder else {}
        sizes |= {"regexes": len(self._regexes)} if self.patterns else {}
        return sizes | ({"gazetteer": int((self.gazetteer.kinds >= 0).sum())} if self.gazetteer else {})
