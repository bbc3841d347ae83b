import json

import pytest
from readers import read_labelled, read_to_predict

from plait import InputError

QUERY = {"tokens": ["to", "Los", "Angeles", "?"], "tags": ["O", "B-city", "I-city", "O"], "intent": "go"}


def read_queries(path):
    return [{"tokens": query.forms, "tags": query.tags, "intent": query.intent} for query in read_labelled(path)]


def folder(path, words="to Los Angeles ?\n", tags="O B-city I-city O\n", label="go\n"):
    for name, text in [("seq.in", words), ("seq.out", tags), ("label", label)]:
        (path / name).write_text(text, "utf-8")
    return path


def test_extra_spaces_are_one_separator(tmp_path):
    assert read_queries(folder(tmp_path, "\ufeffto  Los Angeles ? \r\n", " O B-city  I-city O  ", "go \n\n")) == [QUERY]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"tags": "O O\n"}, "seq.out, line 1: 2 tags for 4 tokens"),
        ({"tags": "O city O O\n"}, "seq.out, line 1: 'city' is not a slot tag"),
        ({"label": "go\nstay\n"}, "seq.in, line 2: the file has ended"),
    ],
)
def test_faults_in_a_folder(tmp_path, files, message):
    with pytest.raises(InputError, match=message):
        list(read_queries(folder(tmp_path, **files)))


@pytest.mark.parametrize(
    "slots",
    [
        {"slots": [{"type": "city", "start": 3, "end": 14}]},
        {"entities": [{"entity": "city", "start": 3, "end": 14, "value": "LA"}]},
        {"entities": [{"label": "city", "start_offset": 3, "end_offset": 14}]},
        {"entities": [[3, 14, "city"]]},
        {"spans": [{"label": "city ", "start": 2, "end": 15}]},
    ],
)
def test_slots_as_annotation_tools_write_them(tmp_path, slots):
    record = {"text": "to Los Angeles ?", "intent": " go ", **slots}
    (tmp_path / "a").write_text(f"{json.dumps(QUERY)}\n\n{json.dumps(record)}")
    tagged, with_offsets = read_labelled(tmp_path / "a")
    assert (tagged.forms, tagged.tags) == (QUERY["tokens"], QUERY["tags"])
    assert (with_offsets.spans, with_offsets.intent, with_offsets.location.line) == ([(3, 14, "city")], "go", 3)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"text": "a"', "not JSON"),
        ("[1]", "intent"),
        ('{"intent": "go", "tokens": [1], "tags": ["O"]}', "lists of strings"),
        ('{"intent": "go", "text": "a", "slots": [{"type": "x", "start": 0, "end": 5}]}', "past the end"),
        ('{"intent": "go", "text": "ab", "names": [[0, 2, "x"]]}', '"names" seems to hold slots'),
        ('{"intent": null, "text": "a"}', "intent"),
        ('{"intent": NaN, "text": "a"}', "intent"),
    ],
)
def test_faults_in_json(tmp_path, line, cause):
    (tmp_path / "a").write_text(f"{json.dumps(QUERY)}\n{line}\n")
    with pytest.raises(InputError, match=f"line 2: .*{cause}"):
        list(read_queries(tmp_path / "a"))


@pytest.mark.parametrize("name", ["a.jsonl", "a.txt"])
def test_a_record_to_predict_is_read_for_its_text_alone(tmp_path, name):
    (tmp_path / name).write_text(json.dumps(QUERY | {"text": "to Los Angeles?"}))
    [query] = read_to_predict(tmp_path / name)
    assert (query.text, query.offsets, query.tags, query.spans, query.intent) == (
        "to Los Angeles?",
        None,
        None,
        [],
        None,
    )


def test_a_text_that_only_looks_like_json_is_a_text(tmp_path):
    (tmp_path / "a.txt").write_text("{name} is here\n42\n")
    assert [query.text for query in read_to_predict(tmp_path / "a.txt")] == ["{name} is here", "42"]
