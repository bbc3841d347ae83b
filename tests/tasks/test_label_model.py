import itertools
import json
import random
import re
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import plait
from plait.data.doc import Doc, LabelPosterior
from plait.data.spans import AnnotatedSpan, read_spans
from plait.errors import InputError, InputWarning
from plait.tasks import EntityRecognizer, IntentModel, LabelModel
from plait.tasks.labels.chain import likely_spans
from plait.tasks.labels.teaching import drawn_labels

FILLERS = ["we", "saw", "the", "and", "then", "a", "with", "near", "it", "was", "so", "late"]


def corpus(size=120, seed=0):
    """Names of one or two words, whose types nothing in the text tells."""
    rng, texts = random.Random(seed), []
    for number in range(size):
        text, spans = "", []
        for _ in range(3):
            text += " ".join(rng.choices(FILLERS, k=3)) + " "
            name = " ".join("".join(rng.choices("bdklmnaeiou", k=5)) for _ in range(rng.randint(1, 2)))
            spans.append((len(text), len(text) + len(name), rng.choice("AB")))
            text += name + " "
        texts.append({"id": number, "text": text + "today", "entities": spans})
    return texts


def annotator(name, texts, misses=0.0, confuses=0.0, shortens=0.0):
    rng, records = random.Random(name), []
    for record in texts:
        spans = []
        for start, end, kind in record["entities"]:
            end = start + 5 if rng.random() < shortens else end
            kind = "AB".replace(kind, "") if rng.random() < confuses else kind
            spans += [] if rng.random() < misses else [(start, end, kind)]
        records.append({**record, "annotator": name, "entities": spans})
    return records


def triples(record):
    return [(span["start"], span["end"], span["type"]) for span in record["entities"]]


def f1(answers, texts):
    found = {(answer["id"], span) for answer in answers for span in triples(answer)}
    gold = {(record["id"], span) for record in texts for span in record["entities"]}
    return 2 * len(found & gold) / (len(found) + len(gold))


def combine(records, **settings):
    return LabelModel(**settings).fit(records).predict(records)


def write(name, records):
    Path(name).write_text("".join(json.dumps(record) + "\n" for record in records), "utf-8")
    return name


def read(name):
    return [json.loads(line) for line in Path(name).read_text("utf-8").splitlines()]


def test_the_probability_of_a_span_is_that_of_enumeration(rng):
    steps = rng.normal(size=(3, 5))[[0, 1, 2, 1, 2]]
    steps[[0, 2, 4], 3] = steps[[0, 1, 3], 4] = -np.inf
    scores, names = rng.normal(size=(1, 4, 5)), ["O", "B-1", "B-2", "I-1", "I-2"]
    wanted, chain = Counter(), plait.Chain(scores, steps, start=steps[0])
    for tags in itertools.product(range(5), repeat=4):
        score = scores[0, range(4), tags].sum() + steps[(0, *tags[:-1]), tags].sum()
        for start, stop, kind in read_spans([names[tag] for tag in tags]):
            wanted[start, stop, int(kind)] += np.exp(score - chain.log_partition[0])
    assert likely_spans(chain.marginals[0], 1e-12) == pytest.approx(dict(wanted))


def test_two_good_annotators_beat_three_poor_ones_and_are_known_for_it():
    texts = corpus()
    records = [record for name in "ab" for record in annotator(name, texts, 0.1, 0.03)]
    records += [record for name in "xyz" for record in annotator(name, texts, 0.4, 0.45)]
    model = LabelModel().fit(records)
    assert f1(model.predict(records), texts) > 0.93
    assert model.sources["a"]["precision"] == pytest.approx(97, abs=6)
    assert model.sources["x"]["precision"] == pytest.approx(55, abs=8)
    assert model.sources["x"]["recall"] == pytest.approx(33, abs=8)
    assert {source["kind"] for source in model.sources.values()} == {"annotator"}
    assert (model.report().pairs[0]["first"], model.report().pairs[0]["second"]) == ("a", "b")


def test_a_habit_at_boundaries_is_learnt_though_most_have_it():
    texts = corpus()
    records = [record for name in "ab" for record in annotator(name, texts, 0.1)]
    records += [record for name in "xyz" for record in annotator(name, texts, 0.2, 0.1, shortens=0.9)]
    assert f1(combine(records), texts) > 0.95


def test_copies_of_a_source_share_one_vote():
    texts = corpus()
    records = [record for name in "abc" for record in annotator(name, texts, 0.1, 0.1)]
    poor = annotator("x", texts, 0.2, 0.4)
    copies = [record | {"annotator": f"x{number}"} for number in range(6) for record in poor]
    assert f1(combine(records + copies), texts) > f1(combine(records + poor), texts) - 0.02 > 0.88


def test_the_silence_of_rules_is_no_vote():
    texts = corpus()
    records = [
        {
            **text,
            "annotator": f"{kind}{part}",
            "entities": [span for span in text["entities"][part : part + 1] if span[2] == kind],
        }
        for text in texts
        for kind in "AB"
        for part in range(3)
    ]
    model = LabelModel().fit(records)
    assert f1(model.predict(), texts) == 1 and model.sources["A0"]["kind"] == "rule"
    assert LabelModel(kind="annotator").fit(records).sources["A0"]["kind"] == "annotator"


def test_a_name_is_likelier_for_being_marked_elsewhere():
    def records(number, word, marks):
        text = f"then we saw {word} there"
        return [
            {"id": number, "text": text, "annotator": name, "entities": [[12, 16, "A"]] if name in marks else []}
            for name in "ab"
        ]

    given = [record for number in range(20) for record in records(number, *[("oslo", "ab"), ("rain", "")][number % 2])]
    model = LabelModel().fit(given + records(20, "oslo", "a") + records(21, "rain", "a"))
    oslo, rain = (answer.doc.posterior.spans[0].probability for answer in model.predict()[-2:])
    assert oslo > 0.8 > 0.4 > rain


def test_gold_stays_and_exposes_a_wrong_rule():
    texts, rules = corpus(), {"A": {"patterns": [r"\bnear\b", r"\b[bdklmnaeiou]{5}( [bdklmnaeiou]{5})?\b"]}}
    gold = [text | {"entities": [(*span[:2], "A") for span in text["entities"]]} for text in texts]
    bare = [{"id": text["id"], "text": text["text"]} for text in texts]
    model = LabelModel(rules).fit(bare, gold[:15])
    assert f1(combine(bare, rules=rules), gold) < 0.95 and f1(model.predict(), gold) > 0.99
    assert model.sources[r"A: \bnear\b"]["precision"] < 10
    assert {span["probability"] for span in model.predict()[0]["entities"]} == {1.0}


def test_intents_follow_the_reliable_annotators():
    rng = random.Random(0)
    truth, skills = rng.choices("pqrstuvw", k=200), {"a": 0.9, "b": 0.9, "x": 0.2, "y": 0.2, "z": 0.2}
    records = [
        {
            "text": f"query {number}",
            "annotator": name,
            "intent": intent if rng.random() < skill else rng.choice("pqrstuvw"),
        }
        for number, intent in enumerate(truth)
        for name, skill in skills.items()
    ]
    model = LabelModel().fit(records)
    right = [answer["intent"] == intent for answer, intent in zip(model.predict(), truth, strict=True)]
    assert np.mean(right) > 0.88
    assert np.mean([answer["intent_probability"] for answer in model.predict()]) == pytest.approx(
        np.mean(right), abs=0.07
    )
    assert model.sources["a"]["intent_precision"] > 80 > 45 > model.sources["x"]["intent_precision"]


def test_new_texts_are_judged_with_what_is_known_of_their_sources():
    texts = corpus()
    skills = {"a": 0.0, "b": 0.1, "c": 0.1, "x": 0.45}
    model = LabelModel().fit([record for name in skills for record in annotator(name, texts, 0.1, skills[name])])
    for good, poor in ("AB", "BA"):
        new = [
            {"id": 0, "text": "we saw zed", "annotator": name, "entities": [(7, 10, kind)]}
            for name, kind in [("a", good), ("x", poor)]
        ]
        assert list(map(triples, model.predict(new))) == [[(7, 10, good)]]


def test_nested_spans_details_and_spans_within_words_survive():
    marks = [
        {"start": 0, "end": 12, "type": "org"},
        {"start": 8, "end": 12, "type": "city", "value": "OSL"},
        (14, 19, "x"),
    ]
    records = [{"text": "Bank of Oslo's\nshareholder", "annotator": name, "entities": marks} for name in "ab"]
    [answer] = combine([record | {"entities": [*marks[:2], (15, 20, "x")]} for record in records])
    assert [(span["text"], span.get("value")) for span in answer["entities"]] == [
        ("Bank of Oslo", None),
        ("Oslo", "OSL"),
        ("share", None),
    ]


def test_every_form_of_input_gives_the_same_answer(command):
    texts = corpus(12)
    by_name = {name: annotator(name, texts[number : number + 10], 0.2, 0.2) for number, name in enumerate("abc")}
    records = sorted(itertools.chain(*by_name.values()), key=lambda record: record["id"])
    tasks = {text["id"]: {"id": text["id"], "data": {"text": text["text"]}, "annotations": []} for text in texts}
    prodigy = []
    for record in records:
        name, spans = record["annotator"], [dict(zip(("start", "end", "label"), span)) for span in record["entities"]]
        regions = [{"from_name": "label", "value": span | {"labels": [span["label"]]}} for span in spans]
        tasks[record["id"]]["annotations"].append({"completed_by": {"email": name}, "result": regions})
        prodigy.append({"text": record["text"], "_input_hash": record["id"], "_annotator_id": name, "spans": spans})
        Path(name).mkdir(exist_ok=True)
        Path(f"{name}/{record['id']:02}.txt").write_text(record["text"])
        lines = [
            f"T{start}\t{kind} {start} {end}\t{record['text'][start:end]}\n" for start, end, kind in record["entities"]
        ]
        Path(f"{name}/{record['id']:02}.ann").write_text("".join(lines))
    files = [
        write(f"{name}.jsonl", [{"text": r["text"], "entities": r["entities"]} for r in by_name[name]])
        for name in "abc"
    ]
    forms = [[write("all.jsonl", records)], [write("ls.jsonl", tasks.values())], [write("p.jsonl", prodigy)], files]
    answers = []
    for form in [*forms, ["a", "b", "c"], ["a", "b.jsonl", "c"]]:
        report = json.loads(command("combine", *form, "-o", "out.jsonl", "--json"))
        assert [name[0] for name in report["sources"]] == ["a", "b", "c"]
        answers.append([(answer["text"], answer["entities"]) for answer in read("out.jsonl")])
    assert all(answer == answers[0] for answer in answers) and len(answers[0]) == 12
    assert [json.loads(line)["id"] for line in command("combine", "all.jsonl", "-o", "-").splitlines()] == list(
        range(12)
    )


def test_columns_gold_and_empty_texts_each_get_their_record(command):
    Path("a.conll").write_text("Ada B-PER\nran O\n\nto O\nRome B-LOC\n")
    Path("b.conll").write_text("Ada B-PER\nran I-PER\n\nto O\nRome B-LOC\n")
    gold = write("gold.jsonl", [{"text": text, "entities": [[4, 7, "V"]]} for text in ("Ada ran", "Eve ran")])
    empty = write("c.jsonl", [{"id": "none", "text": "", "annotator": "c"}])
    report = json.loads(command("combine", "a.conll", "b.conll", empty, "--gold", gold, "-o", "out.jsonl", "--json"))
    assert list(map(triples, read("out.jsonl"))) == [[(4, 7, "V")], [(3, 7, "LOC")], []]
    assert report["sources"]["a.conll"]["coverage"] == 66.67
    blank = [{"text": "", "annotator": name} for name in "ab"]
    assert combine(blank + annotator("a", corpus(5)) + annotator("b", corpus(5)))[0]["entities"] == []


def test_the_report_shows_doubt_and_keeps_text_as_text(command):
    texts = corpus(20)
    records = [record for name in ("<b>a", "[red]b\x1b") for record in annotator(name, texts)]
    records[7]["entities"] = []
    shown = command("combine", write("in.jsonl", records), "--report", "page.html")
    assert "[red]b\\x1b" in shown and re.search(r"second look.*\n 7 +in.jsonl, line 8", shown, re.DOTALL)
    page = Path("page.html").read_text("utf-8")
    assert "&lt;b&gt;a" in page and "<b>" not in page and "<mark" in page


def test_bad_annotations_get_one_line(command):
    first, second = annotator("a", corpus(3)), annotator("b", corpus(3))
    assert "one.jsonl: there is only one source, a" in command("combine", write("one.jsonl", first), fails=True)
    second[1]["text"] += "!"
    for task in (["combine"], ["train", "entities"]):
        message = command(*task, write("two.jsonl", first + second), "-o", "out", fails=True)
        assert "two.jsonl, line 5: the text of ID 1 differs from that at two.jsonl, line 2" in message
    assert "nowhere.jsonl" in command("combine", "one.jsonl", "nowhere.jsonl", fails=True)
    assert "two.jsonl" in command("combine", "two.jsonl", "-o", "two.jsonl", fails=True)
    with pytest.warns(InputWarning, match="no two sources"):
        assert len(combine(first[:1] + second[2:])) == 2


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ("a:\n  patterns:\n    - x\n    - '(x'", "rules.yml, line 4: '(x' is no regular expression"),
        ('a: {patterns: ["\\bx"]}', "line 1: in double quotes"),
        ("a: {patterns: [x]}\na: {names: [y]}", "line 2: a is here twice"),
        ("a: {pattern: [x]}", "pattern is not known"),
        ("a: {names: lost.txt}", "there is no file lost.txt"),
        ("a: {patterns: [[a-z]]}", "put a pattern in single quotes"),
        ("a: {at_most: one}", "must be a whole number"),
        ("a: [x]", "expected the rules of a"),
        ("a: {", "not YAML"),
        ("", "there are no rules"),
        ("a: {patterns: [zebra, yak]}", "no rule matches any text"),
        ("a: {patterns: ['(x|xx)+y\\d', z]}", "texts.txt, line 2: the regex"),
    ],
)
def test_bad_rules_get_one_line(command, monkeypatch, rules, message):
    monkeypatch.setattr("plait.features.patterns.MOST_SECONDS", 0.05)
    Path("rules.yml").write_text(rules)
    Path("texts.txt").write_text("some text\n" + "x" * 60 + "y\n")
    assert message in command("train", "entities", "texts.txt", "--rules", "rules.yml", "-o", "model", fails=True)


def test_names_are_read_as_written(command):
    Path("lists").mkdir()
    Path("lists/rules.yml").write_text("state: {names: states.txt}\ncode: {names: [NO, 007], patterns: '\\s\\d{5}'}")
    Path("lists/states.txt").write_text("OR\nNew York\n")
    Path("texts.txt").write_text("Salem OR 97301 or new  york, NO 007\n")
    answer = json.loads(command("combine", "texts.txt", "--rules", "lists/rules.yml", "-o", "-"))
    assert [span["text"] for span in answer["entities"]] == ["OR", "97301", "new  york", "NO", "007"]


def test_drawn_spans_never_overlap_and_are_as_frequent_as_they_are_likely():
    shares = {(0, 3, "a"): 0.3, (0, 7, "a"): 0.5, (4, 7, "a"): 0.25, (4, 11, "a"): 0.15, (8, 11, "a"): 0.6}
    layer = [AnnotatedSpan(*span, probability=share) for span, share in shares.items()]
    posterior = LabelPosterior([layer], {"p": 0.3, "q": 0.7})
    docs = [Doc("one two six", spans=layer[1:2], intent=intent, posterior=posterior) for intent in "pq" * 500]
    drawn = list(itertools.chain.from_iterable(drawn_labels(docs)))
    assert all(first.end <= second.start for doc in drawn for first, second in itertools.pairwise(doc.spans))
    counts = Counter(span for doc in drawn for span in doc.spans)
    assert {span: count / len(drawn) for span, count in counts.items()} == pytest.approx(shares, abs=0.03)
    assert np.mean([doc.intent == "p" for doc in drawn]) == pytest.approx(0.3, abs=0.02)


@pytest.mark.parametrize("task", [EntityRecognizer, IntentModel])
def test_training_learns_the_posterior_and_not_the_best_guess(task):
    def docs(word, share):
        layer = [AnnotatedSpan(7, 11, "A", probability=share), AnnotatedSpan(7, 11, "B", probability=1 - share)]
        best, posterior = (
            max(layer, key=lambda span: span.probability),
            LabelPosterior([layer], {"A": share, "B": 1 - share}),
        )
        return [Doc(f"we saw {word} there", spans=[best], intent=best.type, posterior=posterior) for _ in range(40)]

    model = task(miss_cost=0).fit(docs("oslo", 0.7) + docs("rome", 0.0), calibrate=False)
    [answer] = model.predict(["we saw oslo there"])
    [span] = answer.doc.spans
    assert span.type == "A" and span.probability == pytest.approx(0.7, abs=0.12)
    assert answer.get("intent_probability", 0.7) == pytest.approx(0.7, abs=0.12)


@pytest.mark.parametrize("task", [EntityRecognizer, IntentModel])
def test_tasks_train_on_several_annotators(task):
    texts = [text | {"intent": "go"} for text in corpus(40)]
    texts = [text | {"entities": [(*span[:2], "A") for span in text["entities"]]} for text in texts]
    records = [record for name in "abc" for record in annotator(name, texts, 0.25, shortens=0.2)]
    model = task(epochs=5).fit(records)
    assert model.evaluate(texts)["f1"] > 90


def test_rules_alone_train_an_intent_model_that_keeps_them(tmp_path):
    towns = ["oslo", "rome", "lima", "kyoto", "quito", "accra"]
    rules = {
        "fly": {"kind": "intent", "patterns": [r"\bfly\b"]},
        "stay": {"kind": "intent", "names": ["hotel"]},
        "city": {"names": [*towns, "zork"]},
    }
    forms = ["i must fly to {} soon", "book a hotel room in {}", "is {} nice", "is it nice"]
    IntentModel(rules=rules).fit([form.format(town) for form in forms for town in towns] * 3).save(tmp_path / "model")
    model = plait.load(tmp_path / "model")
    answers = model.predict(["i must go to paris soon", "zork hotel room"])
    assert [(answer["intent"], answer["slots"][0]["text"]) for answer in answers] == [
        ("fly", "paris"),
        ("stay", "zork"),
    ]
    assert model.describe()["intents"] == ["fly", "stay"]
    with pytest.raises(InputError, match="kind: intent"):
        IntentModel(rules={"city": rules["city"]}).fit(["fly to oslo"])


def test_a_model_finds_its_rules_matches_anywhere_and_what_they_missed():
    towns = ["Oslo", "Rome", "Lima", "Kyoto", "Quito", "Accra", "Bern", "Turin"]
    texts = [form.format(town) for form in ("We fly to {} on time.", "Is there a room in {} or not?") for town in towns]
    rules = {"place": {"names": [*towns[:4], "OR", "far away"]}, "price": {"patterns": [r"\d+ euros"]}}
    model = EntityRecognizer(rules=rules, epochs=8).fit([*texts, "It is 5 euros."] * 3)
    answers = model.predict(["Is there a room in Bern or not?", "We 40 euros fly far away to OR"])
    assert [[span["text"] for span in answer["entities"]] for answer in answers] == [
        ["Bern"],
        ["40 euros", "far away", "OR"],
    ]


def test_beside_labels_rules_are_features_and_label_nothing():
    rng = random.Random(0)
    words = ["".join(rng.choices("bdklmnaeiou", k=6)) for _ in range(240)]
    texts = [
        {"text": f"so {word} now", "entities": [(3, 9, "A")] if number % 2 else []} for number, word in enumerate(words)
    ]
    rules = {"listed": {"names": words[1::2] + [f"other{number}" for number in range(500)]}, "B": {"patterns": ["now"]}}
    model = EntityRecognizer(rules=rules, epochs=4).fit(texts[:160])
    assert model.types == ["A"]
    assert (
        model.evaluate(texts[160:])["f1"] > 90 > EntityRecognizer(epochs=4).fit(texts[:160]).evaluate(texts[160:])["f1"]
    )
