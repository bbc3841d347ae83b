import gzip

import pytest
from corpora import as_people_save_it, clauses, columns, conllu

from plait import InputError
from plait.formats.conll import MOST_WORDS, ConllFile

ROW = "{}\tword\t_\tX\t_\t_\t0\troot\t_\t_\n"


def rows(path):
    return [sentence.rows for sentence in ConllFile(path) if len(sentence)]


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
