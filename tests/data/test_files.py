import gzip

import pytest

from plait import InputError
from plait.data.files import read_lines

MARK = "\ufeff"


def lines(folder, content, name="a"):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return list(read_lines(folder / name))


@pytest.mark.parametrize(
    "text",
    [
        "a\tX\r\r\n\r\r\nb\tY\r\r\n",
        "a\tX\r\rb\tY\r",
        "a\tX\r\rb\tY",
        "a\tX\r\rb\tY\n",
        "a\r\tX\r\n\r\nb\r\tY\r\n",
        f"{MARK}a\tX\n\n{MARK}b\tY\n",
        f"{MARK}a\t{MARK}X\n{MARK}\n{MARK}{MARK}b\tY\n",
    ],
)
def test_endings_and_marks(tmp_path, text):
    assert lines(tmp_path, text) == lines(tmp_path, gzip.compress(text.encode()), "a.gz") == ["a\tX", "", "b\tY"]


def test_a_mark_or_stray_nul_that_is_text_stays(tmp_path):
    text = ["a\tX", f"{MARK}\tY", f"b{MARK}\tZ", "c\0"]
    assert lines(tmp_path, "\n".join(text)) == text


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("a\nb\rc\nd\n", "a", "line 2: a carriage return"),
        ("a\rb\r\nc\r\n", "a", "line 1: a carriage return"),
        ("a X\n".encode("utf-16-le"), "a", "line 1: not UTF-8 text; save the file as UTF-8"),
        ("a X\n".encode("utf-16-be"), "a", "line 1: not UTF-8 text; save the file as UTF-8"),
        (gzip.compress(b"a X\n"), "a", r"line 1: not UTF-8 text.* \.gz"),
        ("a X\n", "a.gz", "not a complete gzip file, which its name says"),
    ],
    ids=range(6),
)
def test_a_refusal_says_what_was_expected(tmp_path, content, name, message):
    with pytest.raises(InputError, match=message):
        lines(tmp_path, content, name)
