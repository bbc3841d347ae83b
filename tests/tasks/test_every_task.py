"""What every task over text does. A new one needs only a subclass of `TaskSuite`."""

import csv
import json
import re
import shlex
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import corpora
import pytest
from corpora import clauses, json_lines, news, write
from numpy.testing import assert_array_equal
from sklearn.base import clone

import plait
from plait.data.treebanks.conllu import running_text
from plait.store import model_file
from plait.tasks import _CLASSES, _CONTINUOUS
from plait.tasks.base.options import Options

TUTORIAL = (Path(__file__).parents[2] / "docs/writing-a-task.md").read_text("utf-8")
# Of each source treebank that was made.
TRANSLATIONS = {}
TRUECASER = re.search(r"```python\n(.*?)```", TUTORIAL, re.DOTALL)[1]


@pytest.mark.filterwarnings("ignore::plait.errors.InputWarning")
class TaskSuite:
    """`corpus(count, seed)` is the text of a file with this `ending`, which a model scores over `least` on."""

    task, ending, settings, least = "", ".txt", {"epochs": 3}, 0.85

    def untrained(self):
        return plait.tasks.class_of(self.task)(**self.settings)

    def options(self, path):
        """For every call on this file."""
        return {}

    @pytest.fixture(scope="class")
    def folder(self, tmp_path_factory):
        return tmp_path_factory.mktemp(self.task)

    @pytest.fixture(scope="class")
    def train(self, folder):
        return write(folder / f"train{self.ending}", self.corpus(40, 0))

    @pytest.fixture(scope="class")
    def gold(self, folder):
        return write(folder / f"gold{self.ending}", self.corpus(8, 1))

    @pytest.fixture(scope="class")
    def model(self, train):
        return self.untrained().fit(train, **self.options(train))

    def written(self, model, source, name="out", **options):
        model.predict_file(source, source.with_name(name), **self.options(source), **options)
        return source.with_name(name).read_text("utf-8")

    def figure(self, model, gold):
        return model._main_figure(model.evaluate(gold, **self.options(gold)))

    def scored(self, model, gold):
        """A report on what `predict` writes."""
        self.written(model, gold)
        return plait.score(gold, gold.with_name("out"))

    def scored_in_python(self, model, gold):
        """For answers that `plait score` cannot read."""
        asked, answers = Options(**self.options(gold)), model.predict_details(gold, **self.options(gold))
        return model.metrics(asked).over(zip(model.read(gold, asked, gold=True), (answer.doc for answer in answers)))

    def test_it_learns(self, model, gold):
        assert self.figure(model, gold) > self.least

    def test_a_saved_model_is_the_same(self, model, gold, folder):
        model.save(folder / "model")
        loaded = plait.load(folder / "model")
        assert loaded.describe() == model.describe()
        assert self.written(loaded, gold, as_json=True) == self.written(model, gold, as_json=True)

    def test_streaming_gives_what_one_batch_does(self, model, gold, monkeypatch):
        whole = self.written(model, gold, probabilities=True)
        count = len(model.predict(gold, **self.options(gold)))
        monkeypatch.setattr("plait.data.streaming._CHUNK", 1)
        assert self.written(model, gold, probabilities=True) == whole
        assert sum(1 for _ in model.stream(gold, **self.options(gold))) == count > 0

    def test_evaluate_scores_what_predict_writes(self, train, gold):
        """A model that has hardly learnt makes mistakes, which any use of the gold would hide."""
        few = write(train.with_stem("few"), self.corpus(8, 3))
        weak = self.untrained().set_params(epochs=1).fit(few, **self.options(few))
        report = weak.evaluate(gold, **self.options(gold))
        scored = self.scored(weak, gold)
        shared = [name for name in (*weak.main_measures, "aer") if name in report and name in scored]
        assert shared and [scored[name] for name in shared] == [report[name] for name in shared]

    def test_a_clone_is_untrained_and_trains_to_the_same_on_any_threads(self, model, train, folder, on_threads):
        twin = clone(model)
        assert not twin.is_trained and twin.get_params() == model.get_params()
        on_threads(3, lambda: twin.fit(train, **self.options(train))).save(folder / "twin")
        model.save(folder / "model")
        first, second = (model_file.read(folder / name) for name in ("model", "twin"))
        assert first.settings == second.settings
        for name, array in first.arrays.items():
            assert_array_equal(array, second.arrays[name])
        assert (twin.set_params(seed=5).training.seed, twin.is_trained, model.training.seed) == (5, False, 0)

    def test_threads_share_a_model(self, model, gold, on_threads):
        alone = self.written(model, gold, as_json=True)
        with ThreadPoolExecutor(3) as pool:
            outputs = on_threads(3, lambda: list(pool.map(lambda n: self.written(model, gold, n, as_json=True), "abc")))
        assert outputs == [alone] * 3

    def test_more_training_keeps_what_it_knew(self, model, gold, folder):
        model.save(folder / "model")
        loaded, more = plait.load(folder / "model"), write(folder / f"more{self.ending}", self.corpus(3, 2))
        if loaded.can_continue:
            assert (
                self.figure(loaded.fit_more(more, epochs=1, **self.options(more)), gold)
                > self.figure(model, gold) - 0.03
            )
        else:
            with pytest.raises(plait.InputError, match="cannot be continued"):
                loaded.fit_more(more)

    def test_it_writes_every_general_format_and_ranks(self, model, gold):
        records = [json.loads(line) for line in self.written(model, gold, "out.jsonl").splitlines()]
        assert len(records) >= 8 and json.loads(self.written(model, gold, "out.json")) == records
        assert re.search("<mark|<svg", self.written(model, gold, "out.html"))
        assert len(list(csv.DictReader(self.written(model, gold, "out.csv").splitlines()))) >= 8
        scores = [task["predictions"][0]["score"] for task in model.rank(gold, 3, **self.options(gold))]
        assert len(scores) == 3 and 0 <= scores[0] <= scores[1] <= scores[2] <= 1

    def test_an_output_replaces_its_input_only_if_nothing_is_lost(self, model, gold):
        given = gold.read_text("utf-8").replace("nsubj", "nsubj:x").replace("(VP", "(XP")
        copy = write(gold.with_stem("copy"), given)
        try:
            model.predict_file(copy, copy, **self.options(gold))
        except plait.InputError as error:
            assert "would replace" in str(error) and copy.read_text("utf-8") == given
        else:
            assert set(given.split()) <= set(copy.read_text("utf-8").split())

    def test_an_untrained_model_says_so(self, gold):
        for use in ("predict", "evaluate", "graph", "rank", "save"):
            with pytest.raises(ValueError, match="not trained"):
                getattr(self.untrained(), use)(gold)


class TestTagger(TaskSuite):
    task = "tagger"

    def corpus(self, count, seed):
        return corpora.columns(clauses(count, seed))


class TestProductTagger(TestTagger):
    task, settings = "product-tagger", {"epochs": 3, "experts": 2}


class TestHMM(TestTagger):
    task, settings = "hmm", {}


class TestEntities(TaskSuite):
    task, ending, settings = "entities", ".jsonl", {"epochs": 5}

    def corpus(self, count, seed):
        return json_lines(news(count, seed))


class TestIntent(TestEntities):
    task = "intent"

    def corpus(self, count, seed):
        return json_lines(record | {"intent": record["text"][-1]} for record in news(count, seed))


class TestTruecaser(TaskSuite):
    task, scored = "truecaser", TaskSuite.scored_in_python

    def corpus(self, count, seed):
        return "".join(record["text"] + "\n" for record in news(count, seed))

    def untrained(self):
        if self.task not in plait.tasks.others():
            exec(TRUECASER, {"__name__": __name__})
        return super().untrained()

    def test_it_is_short_and_has_every_command(self, command):
        assert len(TRUECASER.splitlines()) < 80
        write("truecaser.py", TRUECASER), write("texts.txt", self.corpus(20, 0)), write("dev.txt", self.corpus(3, 1))
        for line in re.search(r"```sh\n(.*?)```", TUTORIAL, re.DOTALL)[1].splitlines():
            assert command(*shlex.split(line)[1:]) or " -o " in line
        assert "title" in Path("cases.csv").read_text("utf-8")


class TestParser(TaskSuite):
    task, ending = "parser", ".conllu"

    def corpus(self, count, seed):
        return corpora.conllu(clauses(count, seed))


class TestPipeline(TaskSuite):
    task, ending, least = "pipeline", ".conllu", 0.7

    def corpus(self, count, seed):
        return corpora.treebank(count, seed)

    def scored(self, model, gold):
        self.written(model, write(gold.with_name("raw.txt"), running_text(model.read(gold, Options(), gold=True))))
        return plait.score(gold, gold.with_name("out"))


class TestConstituency(TaskSuite):
    task, ending = "constituency", ".ptb"

    def corpus(self, count, seed):
        return "\n".join(corpora.bracketed(clauses(count, seed))) + "\n"


class TestAligner(TaskSuite):
    task, ending = "aligner", ".tsv"

    def corpus(self, count, seed):
        return corpora.bitext(corpora.translations(count, seed))


class TestJoint(TaskSuite):
    task, ending, settings, least = "joint", ".tsv", {"epochs": 1}, 0.7
    scored = TaskSuite.scored_in_python

    def corpus(self, count, seed):
        return "".join("\t".join(row) + "\n" for row in corpora.parallel_trees(min(count, 12), seed))


class TestBilingual(TaskSuite):
    task, ending, settings, least = "bilingual", ".conllu", {"epochs": 1}, 0.7
    scored = TaskSuite.scored_in_python

    def corpus(self, count, seed):
        source, TRANSLATIONS[source], _ = corpora.parallel_treebank(min(count, 16), seed)
        return source

    def options(self, path):
        target = path.with_stem(f"{path.stem}-target")
        return {"target_text": target if target.exists() else write(target, TRANSLATIONS[path.read_text("utf-8")])}


def test_every_task_is_in_the_suite():
    tested = {suite.task for name, suite in globals().items() if name.startswith("Test")}
    assert tested >= _CLASSES.keys() - set(_CONTINUOUS)
