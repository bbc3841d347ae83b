from xml.etree import ElementTree

import pytest

from plait.cli.display import note
from plait.data.doc import Doc
from plait.display.drawing import draw_arcs

TEXT = [
    "می\u200cخواهم",
    "👩\u200d🔬",
    "1\u00a0000\u202f€\u3000",
    "❤\ufe0f葛\U000e0100",
    "🏴\U000e0067\U000e0062\U000e0073\U000e0063\U000e0074\U000e007f",
    "\U0001fae9\U0001faff\ue000",
    "co\u00adop\u200b\u2060",
    "שלום\u200f",
]
HARMFUL = ["\x00", "\x1b", "\n", "\x7f", "\x9b", "\u2028", "\u202e", "\u2066", "\ud83d", "\uffff"]


@pytest.mark.parametrize(
    ("word", "shown"), [*zip(TEXT, TEXT), *((each, ascii(each)[1:-1]) for each in HARMFUL)], ids=ascii
)
def test_text_is_shown_and_control_codes_are_spelled_out(word, shown, capsys):
    note(word)
    assert capsys.readouterr().err == f"{shown}\n"
    assert (word if word == "\n" else shown) in Doc(forms=[word], columns={"upos": ["X"]})._repr_html_()
    assert f"<{shown}>" in ElementTree.fromstring(draw_arcs([f"<{word}>"], [(0, 1, "root", 1.0)])).itertext()
