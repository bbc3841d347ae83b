import gzip

import pytest
from corpora import as_people_save_it, clauses, columns, conllu
from readers import read_columns, rows_of

import plait
from plait import InputError
from plait.data.treebanks.blocks import MOST_WORDS

ROW = "{}\tword\t_\tX\t_\t_\t0\troot\t_\t_\n"


def rows(path, **options):
    return list(map(rows_of, read_columns(path, **options)))


@pytest.mark.parametrize("text", [columns(clauses(9)), columns(clauses(9), separator="\t"), conllu(clauses(9))])
def test_files_as_people_save_them(tmp_path, text):
    (tmp_path / "clean").write_text(text, "utf-8")
    assert len(rows(tmp_path / "clean")) == 9
    for path in as_people_save_it(text, tmp_path, "corpus.txt"):
        assert rows(path) == rows(tmp_path / "clean")


def test_hashes_and_underscores_are_words_and_docstart_is_not(tmp_path):
    (tmp_path / "a").write_text("-DOCSTART- -X- O\n\n# A\n#tag  B \n_ C\n")
    assert rows(tmp_path / "a") == [[["#", "A"], ["#tag", "B"], ["_", "C"]]]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", b"a X\n\nb Y\nc\n", "a.txt, line 4: 1 column, but line 1 has 2"),
        ("a.txt", b"a X\ncaf\xe9 Y\n", "a.txt, line 2: not UTF-8"),
        ("a.txt", "a X\n".encode("utf-16"), "a.txt, line 1: not UTF-8"),
        ("a.txt", b"a X\n" * (MOST_WORDS + 1), "a.txt, line 1: .* the limit"),
        ("a.gz", gzip.compress(b"a X\n" * 99)[:-9], "a.gz: not a complete gzip"),
        ("a.conllu", (ROW.format(1) + "2\tb\n").encode(), "line 2: CoNLL-U has 10"),
        ("a.conllu", (ROW.format(1) * 2).encode(), "line 2: .*blank line missing"),
    ],
    ids=range(7),
)
def test_faults_are_located(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        rows(tmp_path / name)


@pytest.mark.parametrize("heading", ["word\ttag", "Token\tNER_Tag", "WORDS LABELS"])
def test_a_heading_is_not_a_word(tmp_path, heading):
    (tmp_path / "a").write_text(f"{heading}\nword\tNN\n\n{heading}\ntag\tVB\n")
    assert rows(tmp_path / "a") == [[["word", "NN"]], [["tag", "VB"]]]


@pytest.mark.parametrize(
    "word", ["-DOCSTART-x", "|||", "(", "1", "#", '"', '"a"', "{", "[", "a/b", "a,b", "T1", "word"]
)
@pytest.mark.parametrize("gap", [" ", "\t"])
@pytest.mark.parametrize("width", [1, 2, 10])
def test_words_that_look_like_syntax(tmp_path, word, gap, width):
    wanted = [[each, *["X"] * (width - 1)] for each in (word, '"', "a", word)]
    (tmp_path / "a").write_text(columns([wanted], separator=gap))
    for expect_conllu in [False, True][: 1 + (width < 10)]:
        assert rows(tmp_path / "a", expect_conllu=expect_conllu) == [wanted]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"tokens": ["a"], "tags": ["O"]}\n' * 2, "JSON"),
        ('[\n  {\n    "tokens": ["a"]\n  }\n]\n', "JSON"),
        ('[["a", "O"], ["b", "O"]]\n', "JSON"),
        ("T1\tPER 0 3\tAda\nT2\tLOC 9 13\tRome\n", "brat"),
        ('"New York"\t"B-LOC"\n"is"\t"O"\n', "in quotes"),
        ('"a" "O"\n', "in quotes"),
        ('"a","O"\n"b","O"\n', "in quotes"),
        ('in,O\nNew York,B-LOC\n",",O\n,\n', "commas"),
        ("word;tag\na;O\n", "semicolons"),
    ],
)
def test_other_formats_are_named(tmp_path, text, cause):
    (tmp_path / "a").write_text(text)
    with pytest.raises(InputError, match=f"line 1: .*{cause}.*; expected one word a line.* tab"):
        rows(tmp_path / "a", format="columns")


@pytest.mark.parametrize(("text", "tag"), [("a X\nb X\nc X\n", -1), ("".join(map(ROW.format, "123")), 3)])
def test_any_label_reads_back(tmp_path, text, tag):
    (tmp_path / "a").write_text(text)
    (sentence,), labels = read_columns(tmp_path / "a"), ["proper noun", "two\tparts\nmore", ""]
    sentence.annotate("upos", labels)
    plait.write(sentence, tmp_path / "a", "columns")
    assert [row[tag] for row in rows(tmp_path / "a")[0]] == ["proper noun", "two parts more", "_"]


def test_spaces_around_a_conllu_label_are_not_part_of_it(tmp_path):
    (tmp_path / "a").write_text(ROW.format(1).replace("X", " X "))
    assert rows(tmp_path / "a") == [[ROW.format(1).split()]]
