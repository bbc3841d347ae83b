"""An image comes back as it went in, or is refused before the work."""

import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from plait.data.images import Picture, check_writable, read_image, write_image
from plait.errors import InputError

RAMP = np.tile(np.arange(0, 240, 6, dtype=np.uint8), (24, 1))
PICTURES = {
    "binary": Picture(RAMP >= 96),
    "grey": Picture(RAMP),
    "deep": Picture(RAMP.astype(np.uint16) * 256 + 1),
    "transparent": Picture(RAMP, Image.fromarray(RAMP + 10)),
    "transparent binary": Picture(RAMP >= 96, Image.fromarray(RAMP + 10)),
}


def shades(picture):
    return picture.pixels / (1 if picture.pixels.dtype == bool else np.iinfo(picture.pixels.dtype).max)


@pytest.mark.parametrize("kind", PICTURES)
def test_every_format_holds_the_picture_or_is_refused(kind, tmp_path):
    picture, held = PICTURES[kind], set()
    for ending in ".png .tif .jpg .webp .gif .bmp .pgm .ico .tga .pcx .xbm .jp2 .h5".split():  # noqa: SIM905
        path = tmp_path / f"out{ending}"
        try:
            check_writable(path, picture)
        except InputError as error:
            assert "cannot hold" in str(error)
            continue
        write_image(path, picture)
        assert_allclose(shades(read_image(path)), shades(picture), atol=0.05, err_msg=ending)
        assert_array_equal(read_image(path).alpha, picture.alpha)
        held.add(ending)
    assert held >= ({".png", ".tif", ".jpg", ".webp", ".gif"} if kind in ("binary", "grey") else {".png", ".tif"})


@pytest.mark.parametrize("output", ["out.webp", "out.jpg"])
def test_a_format_is_refused_before_the_work(command, monkeypatch, output):
    write_image("deep.png", PICTURES["deep"])
    monkeypatch.setattr("plait.tasks.denoise", None)
    assert "cannot hold a 16-bit image" in command("denoise", "deep.png", output, fails=True)
    assert not Path(output).exists()


def test_the_transparency_of_one_bit_is_kept(tmp_path):
    Image.fromarray(RAMP >= 96).save(tmp_path / "in.png", transparency=0)
    write_image(tmp_path / "out.png", read_image(tmp_path / "in.png"))
    assert_array_equal(Image.open(tmp_path / "out.png"), np.dstack([255 * (RAMP >= 96)] * 2))


@pytest.mark.parametrize("name", ["in.tif", "in.gif", "in.png", "in.webp"])
def test_several_pages_are_refused(tmp_path, name):
    Image.fromarray(RAMP).save(tmp_path / name, save_all=True, append_images=[Image.fromarray(~RAMP)])
    with pytest.raises(InputError, match="2 pages or frames"):
        read_image(tmp_path / name)


@pytest.mark.parametrize(
    ("colour_type", "row", "more", "message"),
    [(4, b"\1\2\xff\xff", [], "only from plain grey"), (0, b"\1\2", [b"tRNS\1\2"], "transparency of a 16-bit")],
)
def test_sixteen_bits_are_not_lost_in_reading(tmp_path, colour_type, row, more, message):
    header = b"IHDR" + struct.pack(">2I5B", 1, 1, 16, colour_type, 0, 0, 0)
    chunks = [header, *more, b"IDAT" + zlib.compress(b"\0" + row), b"IEND"]
    framed = (struct.pack(">I", len(each) - 4) + each + struct.pack(">I", zlib.crc32(each)) for each in chunks)
    (tmp_path / "in.png").write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(framed))
    with pytest.raises(InputError, match=message):
        read_image(tmp_path / "in.png")
