"""`Doc` in Python, and files from one format to another."""

import csv
import json
import warnings
from pathlib import Path

import pytest
from corpora import FIXTURES, json_lines, write
from readers import read_annotated, read_columns, read_labelled, rows_of

import plait
from plait.data.formats import read, write_chunks
from plait.data.options import ReadOptions, WriteOptions
from plait.errors import InputError, InputWarning

pytestmark = pytest.mark.filterwarnings("error::plait.errors.InputWarning")

CONLLU = """
# newdoc id = a

# text = Ada King parle du vieux bac.
1\tAda\t_\tPROPN\t_\t_\t3\tnsubj\t_\t_
2\tKing\t_\t PROPN\t_\t_\t1\tflat:name\t_\t_
3\tparle\t_\tVERB\t_\t_\t0\troot\t_\t_
4-5\tdu\t_\t_\t_\t_\t_\t_\t_\t_
4\tde\t_\tADP\t_\t_\t7\tcase\t_\t_
5\tle\t_\tDET\t_\t_\t7\tdet\t_\t_
6\tvieux\t_\tADJ\t_\t_\t7\tamod\t_\t_
7\tbac\t_\tNOUN\t_\t_\t3\tobl\t_\t_
7.1\t_\t_\t_\t_\t_\t_\t_\t_\t_
8\t.\t_\tPUNCT\t_\t_\t3\tpunct\t_\t_


"""
PENN = "( (S (NP-SBJ (NP (DT the) (NN end)) (PP (IN of) (NP (PRP it))))\n   (VP (VBD came) (NP (-NONE- *)))) )\n"
SLOT = {"type": "city", "text": "Oslo", "start": 8, "end": 12}
QUERY = {"id": "A7", "text": ' =1, "a"Oslo\nnow', "intent": "go", "slots": [SLOT]}


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def through(docs, name, format=None):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", InputWarning)
        plait.write(docs, name, format)
    return plait.read(name)


def test_words_know_their_tree_and_their_place():
    [doc] = plait.read(write("a.conllu", CONLLU))
    bac = doc.words[6]
    assert (doc.text, doc.text[bac.start : bac.end]) == ("Ada King parle du vieux bac.", "bac")
    assert (bac.parent.form, bac.parent.parent) == ("parle", None)
    assert [word.form for word in bac.children] == ["de", "le", "vieux"]
    assert [word.id for word in bac.subtree] == [4, 5, 6, 7]
    assert [len(token.words) for token in doc.tokens] == [1, 1, 1, 2, 1, 1, 1]
    assert [doc.text[start:end] for start, end, _ in doc.noun_phrases] == ["Ada King", "du vieux bac"]
    [tree] = plait.read(write("a.mrg", PENN))
    assert [tree.text[start:end] for start, end, _ in tree.noun_phrases] == ["the end", "it"]


def test_a_data_frame_has_a_row_for_each_word():
    pytest.importorskip("pandas")
    frame = plait.read(write("a.conllu", CONLLU))[0].to_frame()
    assert frame.loc[2, ["form", "upos", "head", "start"]].tolist() == ["parle", "VERB", 0, 9]
    assert plait.Doc("to Oslo", spans=[(3, 7, "LOC")]).to_frame()["tags"].tolist() == ["O", "B-LOC"]


@pytest.mark.parametrize(
    ("name", "text"),
    [("a.conllu", CONLLU), ("a.mrg", PENN), ("a.conll", "-DOCSTART- -X- O\n\nOslo  N B-LOC \n\n\nis\tV\tO\n\n\n")],
)
def test_its_own_format_comes_back_byte_for_byte(name, text):
    plait.write(plait.read(write(name, text)), f"again-{name}")
    assert Path(f"again-{name}").read_text() == text


def test_only_what_was_changed_is_written_anew():
    [doc], [tree] = plait.read(write("a.conllu", CONLLU)), plait.read(write("a.mrg", PENN))
    doc.words[2].lemma, tree.tree.tags[0] = "parler", "X"
    plait.write(doc, "a.conllu"), plait.write(tree, "a.mrg")
    assert Path("a.conllu").read_text() == CONLLU.replace("parle\t_", "parle\tparler")
    assert "(X the)" in Path("a.mrg").read_text()


@pytest.mark.parametrize(
    ("name", "format"), [("b.jsonl", None), ("b.json", None), ("b.csv", None), ("b.tsv", None), ("b", "label-studio")]
)
def test_a_query_survives(name, format):
    plait.write(plait.read([QUERY, {"text": "hi", "intent": "greet", "note": "new"}]), name, format)
    first, second = read_labelled(name)
    assert (first.text, first.intent, first.spans, first.fields["id"]) == (QUERY["text"], "go", [(8, 12, "city")], "A7")
    assert (second.spans, second.fields["note"]) == ([], "new")


@pytest.mark.parametrize("name", ["b.jsonl", "b.csv", "b.conll", "b.tsv"])
def test_a_treebank_survives_and_a_parser_reads_it(name):
    gold = plait.read(FIXTURES / "treebank.conllu")
    for again in (
        through(gold, name),
        list(read(name, ReadOptions("dependencies"))),
        through(plait.read(name), "c.conllu"),
    ):
        assert [(doc.forms, doc.heads, doc.column("feats")) for doc in again] == [
            (doc.forms, doc.heads, doc.column("feats")) for doc in gold
        ]


@pytest.mark.parametrize("name", ["b.csv", "b.conll"])
def test_a_field_that_only_a_later_sentence_has_survives(name):
    records = [{"tokens": ["a"], "upos": ["X"]}, {"tokens": ["b"], "upos": ["X"], "lemma": ["b"]}]
    again = through(through(plait.read(records), name), "c.jsonl")
    assert [doc.column("lemma") for doc in again] == [["_"], ["b"]]


def test_trees_and_tags_survive_in_json():
    trees, columns = plait.read(write("a.mrg", PENN)), plait.read(write("a.conll", "a DT\nb NN\n"))
    assert through(through(trees, "b.jsonl"), "c.mrg")[0].tree == trees[0].tree
    through(columns, "d.jsonl"), through(columns, "d.csv")
    for name in ("d.jsonl", "d.csv"):
        assert rows_of(*read_columns(name)) == [["a", "DT"], ["b", "NN"]]


def test_any_format_that_holds_a_layer_gives_it():
    record = write("a.jsonl", json_lines([{"text": "to Oslo!", "entities": [[3, 7, "LOC"]]}]))
    assert rows_of(*read_columns(record)) == [["to", "O"], ["Oslo", "B-LOC"], ["!", "O"]]
    assert rows_of(*read_columns(write("a.mrg", PENN)))[0] == ["the", "DT"]
    sheet = write("a.csv", "Sentence #,Word,POS,Tag\nSentence: 1,to,IN,O\n,Oslo,NNP,B-LOC\nSentence: 2,Hi,UH,O\n")
    assert [(doc.text, doc.spans) for doc in read_annotated(sheet)] == [("to Oslo", [(3, 7, "LOC")]), ("Hi", [])]
    assert next(read(write("a.conllu", CONLLU), ReadOptions("tree", gold=False))).tree.tags[2] == "VERB"


@pytest.mark.parametrize(
    ("name", "text", "layer", "cause"),
    [
        ("a.mrg", PENN, "spans", "no spans"),
        ("a.mrg", PENN, "dependencies", "no heads"),
        ("a.csv", "word,tag\nOslo,B-LOC\n", "columns", "separated by commas"),
        ("a.conllu", CONLLU, "tree", "no tree"),
        ("a.csv", "text,intent\nhi there,greet\n", "spans", "no column holds spans"),
    ],
)
def test_a_format_that_lacks_the_layer_is_refused(name, text, layer, cause):
    with pytest.raises(InputError, match=f"{name}, line .*{cause}"):
        list(read(write(name, text), ReadOptions(layer)))


def test_convert_says_what_is_lost_or_refuses(command):
    write("a.jsonl", json_lines([QUERY | {"slots": [SLOT, SLOT | {"type": "stop", "role": "to"}]}]))
    with pytest.warns(
        InputWarning, match="overlap or cut a word; the values and roles of spans; intents; other fields"
    ):
        plait.write(plait.read("a.jsonl"), "b.conll")
    for line, cause in [
        ("a.jsonl b.mrg", "no constituents"),
        (f"{write('empty', '')} b.csv", "nothing to convert"),
        ("a.jsonl b.xlsx", "end the name in .jsonl"),
        ("a.jsonl b.ann", "brat cannot be written"),
        ("a.jsonl a.jsonl", "would replace"),
        ("a.jsonl b.csv --column text", "for a spreadsheet"),
        ("a.jsonl b.csv --from html", "html cannot be read"),
    ]:
        assert cause in command("convert", *line.split(), fails=True)
    assert not Path("b.mrg").exists()


def test_a_column_is_named_or_the_choices_are_listed(command):
    write("a.csv", "subject;body\nmy trip;fly me home\n```\n")
    assert "--column. The first row has 'subject', 'body'" in command("convert", "a.csv", "-", fails=True)
    assert "no column 'x'" in command("convert", "a.csv", "-", "--column", "x", fails=True)
    assert json.loads(command("convert", "a.csv", "-", "--column", "Body")) == {
        "subject": "my trip",
        "text": "fly me home",
    }


def test_answers_join_a_sheet_s_own_columns_and_stay_text():
    write("a.csv", 'ID,=2+2,Intent,Query\n-7,+1 555,old,"=cmd, now"\n')
    [doc] = read("a.csv", ReadOptions("intent", gold=False, column="Query"))
    doc.intent, doc.intent_probability = "@go", 0.5
    doc.annotate("intent")
    with Path("b.csv").open("w") as out:
        write_chunks([[doc]], out, "table", WriteOptions())
    assert list(csv.reader(Path("b.csv").read_text().splitlines())) == [
        ["ID", "'=2+2", "Intent", "Query", "predicted_intent", "intent_probability", "slots"],
        ["-7", "'+1 555", "old", "'=cmd, now", "'@go", "0.5", "[]"],
    ]
    assert plait.read("b.csv", column="Query")[0].text == "=cmd, now"


def test_a_sheet_comes_back_as_it_was_unless_its_docs_have_changed():
    docs = plait.read(write("a.csv", text := "ID;Message;Intent\n7; fly me home;go\n"))
    plait.write(docs, "b.csv")
    assert Path("b.csv").read_text() == text
    docs[0].intent = "stay"
    assert [(doc.intent, doc.fields["ID"]) for doc in through(docs, "b.csv")] == [("stay", "7")]


def test_pairs_go_in_a_sheet():
    plait.write(plait.read(write("a.txt", "the dog ||| el perro ||| 1-1\n")), "b.csv")
    assert Path("b.csv").read_text() == "source,target,links\nthe dog,el perro,1-1\n"


def test_heads_in_json_are_checked():
    with pytest.raises(InputError, match="HEAD is '5'"):
        plait.read([{"tokens": ["a"], "heads": [5]}])


def test_texts_that_nobody_annotated_become_open_tasks():
    plait.write(plait.read(write("a.txt", "fly me home\n")), "b.json", "label-studio")
    assert json.loads(Path("b.json").read_text()) == [{"data": {"text": "fly me home"}}]


@pytest.mark.parametrize(
    ("name", "shown"), [("treebank.conllu", "<svg"), ("trees.ptb", "<svg"), ("columns.txt", "<mark")]
)
def test_a_page_shows_what_a_file_holds(name, shown):
    plait.write(plait.read(FIXTURES / name), "a.html")
    assert Path("a.html").read_text().count(shown) >= 3


def test_a_sheet_of_answers_is_scored_by_its_predicted_column():
    gold = write("a.csv", "Message,Intent\nfly me home,go\nplay some jazz,play\nwho knows,\n")
    answers = write("b.csv", "Message,Intent,predicted_intent\nfly me home,go,go\nplay some jazz,play,go on\n")
    with pytest.warns(InputWarning, match="line 4: .*no intent was chosen are left out: 1"):
        assert plait.score(gold, answers)["intent_accuracy"] == 50


@pytest.mark.parametrize("text", ["the dog ||| el perro ||| 1-1\n", "the dog\tel perro\t1-1\n"])
def test_a_bitext_is_known_and_converted(text):
    plait.write(plait.read(write("a.tsv", text)), "b.jsonl")
    assert json.loads(Path("b.jsonl").read_text()) == {
        "source": ["the", "dog"],
        "target": ["el", "perro"],
        "links": [[1, 1]],
    }


def test_a_model_of_intents_trains_on_a_sheet_and_fills_one(command):
    write("a.csv", 'Ticket;Message;Intent\n1;"fly to Oslo; now";go\n2;play some jazz;play\n')
    command("train", "intent", "a.csv", "-o", "model")
    command("predict", "model", "a.csv", "-o", "b.csv")
    rows = list(csv.DictReader(Path("b.csv").read_text().splitlines(), delimiter=";"))
    assert [(row["Ticket"], row["predicted_intent"]) for row in rows] == [("1", "go"), ("2", "play")]
