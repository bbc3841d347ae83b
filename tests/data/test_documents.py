import json
import pickle
from types import SimpleNamespace

import pytest
from corpora import as_people_save_it, json_lines
from readers import read_annotated, read_labelled, read_texts

from plait import InputError
from plait.data.annotations.rasa import read_lexicon
from plait.errors import InputWarning

pytestmark = pytest.mark.filterwarnings("error::plait.errors.InputWarning")

TEXT, SPANS = "🙂 Zoë saw New York", [(2, 5, "PER"), (10, 18, "LOC")]
TOKENS, TAGS = TEXT.split(), ["O", "B-PER", "O", "B-LOC", "I-LOC"]
VALUES = [{"start": a, "end": b, "text": TEXT[a:b], "labels": [kind]} for a, b, kind in SPANS]
RESULTS = [{"value": each, "to_name": "body", "type": "labels"} for each in VALUES] + [{"type": "relation"}]
RECORDS = {
    "plait": {"text": TEXT, "entities": [{"start": a, "end": b, "type": kind} for a, b, kind in SPANS]},
    "prodigy": {
        "text": TEXT,
        "tokens": [{"text": "🙂", "start": 0, "end": 1, "id": 0}],
        "spans": [{"start": a, "end": b, "label": kind, "token_start": 0} for a, b, kind in SPANS],
        "answer": "accept",
    },
    "doccano": {"id": 1, "text": TEXT, "label": SPANS, "Comments": []},
    "doccano, data": {"data": TEXT, "labels": SPANS},
    "doccano, relations": {
        "text": TEXT,
        "entities": [{"label": k, "start_offset": a, "end_offset": b} for a, b, k in SPANS],
    },
    "spacy": [TEXT, {"entities": SPANS}],
    "label studio": {
        "data": {"body": TEXT, "source": "mail"},
        "annotations": [{"result": []}, {"result": RESULTS}, {"result": [], "was_cancelled": True}],
    },
    "label studio, short": {"text": TEXT, "ner": VALUES, "annotator": 1},
    "hugging face": {"id": "0", "tokens": TOKENS, "ner_tags": TAGS},
    "dragged": {"text": TEXT, "label": "news", "spans": [[1.0, 6.0, "PER "], [9, 18, "LOC"], [10, 18, "LOC"]]},
}


def read(source, *names):
    return [(each.text, each.spans) for each in read_annotated(source, *names)]


@pytest.mark.parametrize("record", RECORDS.values(), ids=RECORDS)
def test_each_tool_s_record_in_each_container(record, tmp_path):
    assert read([record]) == [(TEXT, SPANS)]
    for text in (json_lines([record] * 2), json.dumps([record] * 2), json.dumps([record] * 2, indent=2)):
        for path in as_people_save_it(text + "\n", tmp_path, "export"):
            assert read(path) == [(TEXT, SPANS)] * 2


@pytest.mark.parametrize("row", ["{word} {tag}", "{number}\t{word}\t{tag}\t-", "{tag}\t{word}"])
def test_columns(row, tmp_path):
    rows = [row.format(number=number, word=word, tag=tag) for number, (word, tag) in enumerate(zip(TOKENS, TAGS))]
    for path in as_people_save_it("\n".join([*rows, "", *rows, ""]), tmp_path, "a.txt"):
        assert read(path) == [(TEXT, SPANS)] * 2


@pytest.mark.parametrize(
    ("rows", "text"),
    [
        ("1 Ada B-PER\n2 left O\n", "Ada left"),
        ("1 Ada\n2 left\n", "Ada left"),
        ("1815 B-YEAR\n", "1815"),
        ("O O\n", "O"),
    ],
)
def test_columns_to_predict_on_have_their_words_where_training_finds_them(rows, text, tmp_path):
    (tmp_path / "a.conll").write_text(rows)
    assert [each.text for each in read_texts(tmp_path / "a.conll")] == [text]


def test_tags_that_are_numbers_need_names(tmp_path):
    names, record = ["O", "B-PER", "B-LOC", "I-LOC"], {"tokens": TOKENS, "ner_tags": [0, 1, 0, 2, 3]}
    (path := tmp_path / "a.jsonl").write_text(json.dumps(record))
    with pytest.raises(InputError, match=r"line 1: the tags are numbers.*--labels"):
        read(path)
    with pytest.raises(InputError, match="the tag 3 has no name"):
        read(path, names[:3])
    assert read(path, names) == [(TEXT, SPANS)]
    (tmp_path / "dataset_info.json").write_text(json.dumps({"features": {"ner_tags": {"feature": {"names": names}}}}))
    dataset = type(
        "Dataset", (list,), {"features": {"ner_tags": SimpleNamespace(feature=SimpleNamespace(names=names))}}
    )
    assert read(path) == read(dataset([record])) == [(TEXT, SPANS)]


def test_what_no_annotator_accepted_is_counted():
    records = [RECORDS["plait"], RECORDS["prodigy"] | {"answer": "reject"}, {"data": {"text": "a"}, "annotations": []}]
    with pytest.warns(InputWarning, match="text 2: .* left out: 2"):
        assert read(records) == [(TEXT, SPANS)]


@pytest.mark.parametrize(
    ("spans", "cause"),
    [
        ([[10, 30, "LOC"]], "past the end of a text of 18"),
        ([[5, 2, "PER"]], "reversed"),
        ([[-3, 18, "PER"]], "covers no word"),
        ([[5, 6, "PER"]], "covers no word"),
        ([[2, "5", "PER"]], "character offsets"),
        ([{"start": 3, "end": 6, "type": "PER", "text": "Zoë"}], "'Zoë', but its offsets give 'oë ': .*UTF-16"),
        ([[3, 6, "PER"]], "UTF-16"),
        ([[11, 19, "LOC"]], "unlike those of .* 1, .*UTF-16"),
        ([{"start": 5, "end": 9, "type": "PER", "text": "Zoë"}], "count bytes"),
        ([{"start": 2, "end": 4, "type": "PER", "text": "Zoë"}], "one past the last"),
        ("PER", "must be a list"),
    ],
)
def test_a_bad_offset_names_its_record(spans, cause, tmp_path):
    records = [RECORDS["plait"], {"text": TEXT, "spans": spans}]
    for text, place in [(json_lines(records), "line 2"), (json.dumps(records), "record 2")]:
        (tmp_path / "a").write_text(text, "utf-8")
        with pytest.raises(InputError, match=f"a, {place}: .*{cause}"):
            read(tmp_path / "a")


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize("counted", [1, 2])
def test_brat_whatever_became_of_its_line_endings(ending, counted, tmp_path):
    (tmp_path / "a.txt").write_bytes(f"Zoë saw{ending}New{ending}York".encode())
    new, york = 7 + counted, 10 + 2 * counted
    lines = ["T1\tPER 0 3\tZoë", f"T2\tLOC {new} {new + 3};{york} {york + 4}\tNew York", "#1\tAnnotatorNotes T1\tsure"]
    (tmp_path / "a.ann").write_bytes(ending.join(lines).encode())
    (tmp_path / "._a.ann").write_bytes(b"\0\5")
    for source in (tmp_path, tmp_path / "a.ann", tmp_path / "a.txt"):
        [(text, spans)] = read(source)
        assert [(text[a:b].split(), kind) for a, b, kind in spans] == [(["Zoë"], "PER"), (["New", "York"], "LOC")]


def test_a_text_that_was_decomposed_after_annotation():
    with pytest.raises(InputError, match="convert it to NFC"):
        read([{"text": "Zoe\u0308 came", "spans": [{"start": 0, "end": 3, "type": "PER", "text": "Zoe\u0308"}]}])


def test_faults_in_brat(tmp_path):
    (tmp_path / "a.ann").write_text("T1\tX 0 1;4 5\ta c\n")
    with pytest.raises(InputError, match=r"a\.txt, is not beside it"):
        read(tmp_path)
    (tmp_path / "a.txt").write_text("a b c")
    with pytest.warns(InputWarning, match="line 1: discontinuous spans are left out: 1"):
        assert read(tmp_path) == [("a b c", [])]
    (tmp_path / "a.ann").write_text("T1\tX 0 1\ta\nT2\tX 0 1\tc\n")
    with pytest.raises(InputError, match="line 2: the span's text is 'c', but its offsets give 'a'"):
        read(tmp_path)


def test_a_document_keeps_every_character(tmp_path):
    (tmp_path / "a.txt").write_bytes((text := " a\r\n \r\nb\u2028c\n").encode("utf-8-sig"))
    assert [each.text for each in read_texts(tmp_path / "a.txt", whole=True)] == [text]
    assert [(each.text, each.fields) for each in read_texts(tmp_path)] == [(text, {"file": "a.txt"})]
    assert [each.text for each in read_texts(tmp_path / "a.txt")] == [" a", " ", "b\u2028c"]


RASA = """version: "3.1"
nlu:
- intent: yes
  examples: |
    - sure [thing]

- intent: fly
  examples: |
    - to [New York](city) from [LA](city:Los Angeles)
    - to [Köln]{"entity": "city", "value": "Cologne"} or [Bonn][{"entity": "city"}, {"entity": "stop"}]
- intent: fly
  examples:
  - text: |
      on [Monday](day)
    metadata: {sentiment: neutral}
"""


def test_rasa(tmp_path):
    wanted = [
        ("yes", "sure [thing]", []),
        ("fly", "to New York from LA", [(3, 11, "city"), (17, 19, "city")]),
        ("fly", "to Köln or Bonn", [(3, 7, "city"), (11, 15, "city"), (11, 15, "stop")]),
        ("fly", "on Monday", [(3, 9, "day")]),
    ]
    (tmp_path / "data").mkdir()
    (tmp_path / "data/stories.yml").write_text("stories: []")
    (tmp_path / "data/nlu.yml").write_text(RASA, "utf-8")
    for path in [
        tmp_path / "data",
        *(each for each in as_people_save_it(RASA, tmp_path, "nlu.yml") if "tab-" not in each.name),
    ]:
        assert [(each.intent, each.text, each.spans) for each in read_labelled(path)] == wanted


def test_faults_in_rasa(tmp_path):
    path = tmp_path / "nlu.yml"
    for text, cause in [
        (RASA.replace('"Cologne"', "Cologne"), "line 10: .* is not JSON"),
        ("nlu:\n\t- a", "line 2: not YAML"),
    ]:
        path.write_text(text, "utf-8")
        with pytest.raises(InputError, match=cause):
            list(read_labelled(path))
    path.write_text(RASA + "- regex: zip\n  examples: |\n    - [0-9]{5}\n    - ([0-9]\n", "utf-8")
    with pytest.raises(InputError, match=r"nlu.yml, line 19: .*no regular expression.*missing \)"):
        read_lexicon(path)


def details(spans):
    return [(span.type, span.value, span.role, span.group) for span in spans]


def test_rasa_s_yaml_and_json_in_one_folder(tmp_path):
    (tmp_path / "a.yml").write_text(
        """nlu:
- intent: fly
  examples: |
    - [LA](city:Los Angeles) to [NYC]{"entity": "city", "role": "to", "group": 1, "value": "New York"}
- synonym: New York
  examples: |
    - big apple
- lookup: city
  examples: |
    - Oslo
- regex: zip
  examples: |
    - \\d{5}
"""
    )
    entity = {"start": 3, "end": 7, "entity": "city", "value": "Roma", "role": "to"}
    older = {
        "common_examples": [{"text": "to Rome", "intent": "go", "entities": [entity]}],
        "entity_synonyms": [{"value": "Roma", "synonyms": ["eternal city"]}],
        "lookup_tables": [{"name": "city", "elements": ["Pune"]}, {"name": "day", "elements": "data/days.txt"}],
        "regex_features": [{"name": "zip", "pattern": "[A-Z]{2}"}],
    }
    (tmp_path / "b.json").write_text(json.dumps({"rasa_nlu_data": older}, indent=1))
    (tmp_path / "days.txt").write_text("Monday\n\nFriday\n")
    (tmp_path / "report.json").write_text("{}")
    wanted = [[("city", "Los Angeles", None, None), ("city", "New York", "to", "1")], [("city", "Roma", "to", None)]]
    for reader in (read_labelled, read_annotated):
        assert [details(document.spans) for document in reader(tmp_path)] == wanted
        assert [details(document.spans) for document in reader(tmp_path / "b.json")] == wanted[1:]
    assert read_lexicon(tmp_path) == (
        {"big apple": "New York", "eternal city": "Roma"},
        {"city": ["Oslo", "Pune"], "day": ["Monday", "Friday"]},
        {"zip": [r"\d{5}", "[A-Z]{2}"]},
    )
    assert read_lexicon([{"text": "a"}]) == read_lexicon(tmp_path / "report.json") == ({}, {}, {})


def test_slots_may_overlap_and_keep_their_details_when_copied():
    slots = [{"start": 0, "end": 4, "type": "x", "role": "from"}, {"start": 2, "end": 3, "type": "y", "value": 2}]
    [query] = pickle.loads(pickle.dumps(list(read_labelled([{"text": "a b c", "intent": "go", "slots": slots}]))))
    assert query.spans == [(0, 3, "x"), (2, 3, "y")]
    assert details(query.spans) == [("x", None, "from", None), ("y", "2", None, None)]
