"""Columns, bitext and word vectors with the quirks of the tools that write them."""

import pytest
from corpora import read_pairs, write
from readers import read_columns, rows_of

import plait
from plait.data.word_vectors import read_vectors
from plait.errors import InputError, InputWarning


@pytest.mark.parametrize("is_word", [True, False])
def test_a_line_of_white_space_is_a_word_only_if_it_was_one_in_training(command, is_word):
    word = "\u3000" if is_word else "、"
    command("train", "tagger", write("train", f"東京\tN\n{word}\tSP\n行く\tV\n\n" * 5), "-o", "model")
    tagged = command("predict", "model", write("in", "\u3000\n\n東京\n\u3000\n行く\n \n東京\n")).split("\n")
    assert tagged[2:6] == ["東京\tN", "\u3000\tSP" if is_word else "\u3000", "行く\tV", " "]


@pytest.mark.parametrize("first", ["", "to -X- _ O\n"])
def test_a_type_with_spaces_in_label_studios_columns(tmp_path, first):
    text = f"-DOCSTART- -X- O\n{first}Oslo -X- _ B-Port city\n\nNew -X- _ B-Port city\nYork -X- _ I-Port city\n"
    sentences = read_columns(write(tmp_path / "in", text))
    assert rows_of(sentences[0])[-1] == ["Oslo", "-X-", "_", "B-Port city"]
    for sentence in sentences:
        sentence.annotate("new", ["O"] * len(sentence))
    plait.write(sentences, tmp_path / "out", "columns")
    assert rows_of(read_columns(tmp_path / "out")[-1])[-1] == ["York", "-X-", "_", "I-Port city", "O"]


def test_a_fifth_column_is_no_part_of_a_type(tmp_path):
    (sentence,) = read_columns(write(tmp_path / "in", "Oslo -X- _ B-LOC B-LOC\n"))
    assert rows_of(sentence) == [["Oslo", "-X-", "_", "B-LOC", "B-LOC"]]


@pytest.mark.parametrize("header", ["English\tSpanish", "en\tes-MX", "source_text\ttarget_text\tlinks", "EN ||| FR"])
def test_the_header_of_a_bitext_is_no_pair(tmp_path, header):
    pairs = read_pairs(path := write(tmp_path / "in", f"{header}\nthe dog\tel perro\n"))
    assert [pair.source.forms for pair in pairs] == [[], ["the", "dog"]]
    assert read_pairs(path, gold=True, links=write(tmp_path / "links", "1 2 2 S\n"))[1].sure == {(1, 1)}


@pytest.mark.parametrize("first", ["English\tInglés", "no\tno", "it\tes", "Spanish food\tcomida española"])
def test_a_short_first_pair_is_no_header(tmp_path, first):
    assert len(read_pairs(write(tmp_path / "in", first))[0])


def test_a_word_cut_inside_a_character_is_left_out_and_a_cut_file_is_refused(tmp_path):
    rows = "año 1 0\n".encode() + "東京".encode()[:-1] + b" 1 1\ndog 0 1\n"
    (path := tmp_path / "vectors").write_bytes(b"3 2\n" + rows)
    with pytest.warns(InputWarning, match="line 3: .* left out: 1"):
        words, vectors = read_vectors(path)
    assert (words, vectors.tolist()) == (["año", "dog"], [[1, 0], [0, 1]])
    path.write_bytes(b"4 2\n" + rows)
    with pytest.raises(InputError, match="promises 4 vectors, but the file ends after 3"):
        read_vectors(path)
    path.write_bytes("año 1 0\n".encode("latin-1"))
    with pytest.raises(plait.InputError, match="not UTF-8"):
        read_vectors(path)
