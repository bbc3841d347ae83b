import json

import pytest

from plait import InputError
from plait.formats.queries import Query, read_queries, tokenize

QUERY = Query(["to", "Los", "Angeles", "?"], ["O", "B-city", "I-city", "O"], "go")


def folder(path, words="to Los Angeles ?\n", tags="O B-city I-city O\n", label="go\n"):
    for name, text in [("seq.in", words), ("seq.out", tags), ("label", label)]:
        (path / name).write_text(text, "utf-8")
    return path


def test_extra_spaces_are_one_separator(tmp_path):
    assert list(read_queries(folder(tmp_path, "\ufeffto  Los Angeles ? \r\n", " O B-city  I-city O  ", "go \n\n"))) == [
        QUERY
    ]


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


def test_both_forms_of_json(tmp_path):
    with_offsets = {"text": "to Los Angeles?", "intent": "go", "slots": [{"type": "city", "start": 3, "end": 14}]}
    (tmp_path / "a").write_text(f"{json.dumps(QUERY._asdict())}\n\n{json.dumps(with_offsets)}")
    assert list(read_queries(tmp_path / "a")) == [QUERY, QUERY]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"text": "a"', "not JSON"),
        ("[1]", "intent"),
        ('{"intent": "go", "tokens": [1], "tags": ["O"]}', "lists of strings"),
        ('{"intent": "go", "text": "a", "slots": [{"type": "x", "start": 0, "end": 5}]}', "covers no word"),
    ],
)
def test_faults_in_json(tmp_path, line, cause):
    (tmp_path / "a").write_text(f"{json.dumps(QUERY._asdict())}\n{line}\n")
    with pytest.raises(InputError, match=f"line 2: .*{cause}"):
        list(read_queries(tmp_path / "a"))


def test_punctuation_is_split_from_the_ends_of_words():
    text = "“It's 7:30,” Angeles?"
    assert next(tokenize([text], False)).tokens == ["“", "It's", "7:30", ",", "”", "Angeles", "?"]
    assert next(tokenize([text], True)).tokens == text.split()
