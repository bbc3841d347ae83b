"""Images, in any format that Pillow knows."""

import io
import re
import struct
import warnings
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
from PIL import Image, ImageOps

from plait.data.files import PathLike, replacing
from plait.errors import InputError

# An A4 page at 300 dots an inch fits, and is restored within 4 GB.
MOST_PIXELS = 9_000_000
# Pillow raises all of these for bytes that it cannot read, and for pixels that a format cannot hold.
_FAULTS = (OSError, SyntaxError, ValueError, TypeError, LookupError, EOFError, RuntimeError, struct.error)
# Their further frames are a preview, and layers of the first.
_ONE_PICTURE = ("MPO", "PSD")
# Pillow writes these, and cannot read them back by itself.
_PAGES = ("PDF", "EPS", "PALM")


class Picture(NamedTuple):
    pixels: np.ndarray  # (H, W) of bool, uint8 or uint16; or to write, (H, W, 3) of uint8
    alpha: Image.Image | None = None


def read_image(path: PathLike) -> Picture:
    with Path(path).open("rb") as file:
        return _read(file, path)


def read_colours(path: PathLike) -> np.ndarray:
    """(H, W, 4) of uint8: red, green, blue and alpha."""
    with Path(path).open("rb") as file:
        image = _decoded(file, path)[0]
    if image.mode[0] in "IF":
        image = Image.fromarray((np.asarray(image).clip(0, 2**16 - 1) // 257).astype(np.uint8))
    return np.asarray(image.convert("RGBA"))


def _decoded(file: IO[bytes], path: PathLike) -> tuple[Image.Image, bool]:
    """The picture the right way up, and whether it has lost some of its bits."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            image = Image.open(file)
            if image.width * image.height > MOST_PIXELS:
                raise Image.DecompressionBombError
            frames = 1 if image.format in _ONE_PICTURE else getattr(image, "n_frames", 1)
            # Pillow keeps 8 bits of these, and only the decoder's name for the layout says so.
            is_narrowed = image.mode[0] != "I" and any(re.search(";16[BLN]", str(tile[3])) for tile in image.tile)
            upright = ImageOps.exif_transpose(image)
        except Image.DecompressionBombError:
            raise InputError(f"the image has more than the limit of {MOST_PIXELS:,} pixels", path) from None
        except _FAULTS:
            raise InputError("not an image, or a damaged one", path) from None
    if frames > 1:
        raise InputError(f"the file has {frames:,} pages or frames; save each as an image of its own", path)
    return upright, is_narrowed


def _read(file: IO[bytes], path: PathLike) -> Picture:
    upright, is_narrowed = _decoded(file, path)
    if is_narrowed:
        raise InputError("16 bits can be read only from plain grey, without colour or alpha channels", path)
    if upright.mode[0] in "IF":
        pixels = np.asarray(upright)
        if upright.mode == "F" or pixels.min() < 0 or pixels.max() >= 2**16:
            raise InputError("the pixels must be whole numbers of up to 16 bits", path)
        if (pixels == upright.info.get("transparency", -1)).any():
            raise InputError("the transparency of a 16-bit image cannot be kept; remove it first", path)
        return Picture(pixels.astype(np.uint16))
    red, green, blue, alpha = upright.convert("RGBA").split()
    if not red.tobytes() == green.tobytes() == blue.tobytes():
        raise InputError("this image is in colour; convert it to grey first", path)
    return Picture(
        np.asarray(upright if upright.mode == "1" else red), alpha if np.asarray(alpha).min() < 255 else None
    )


def format_of(path: PathLike) -> str:
    name = Image.registered_extensions().get(Path(path).suffix.lower())
    if name is None or name not in Image.SAVE:
        raise InputError("the name must end in that of an image format, such as .png", path)
    return name


def check_writable(path: PathLike, like: Picture) -> None:
    """Try the format on such a picture, since Pillow clips, shrinks or flattens what a format cannot hold."""
    name, file, (height, width) = format_of(path), io.BytesIO(), like.pixels.shape
    is_deep = like.pixels.dtype == np.uint16
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            _write(file, name, like)
        if name in _PAGES and not is_deep:
            return
        back = _read(file, path)
        keeps_depth = not is_deep or np.array_equal(back.pixels, like.pixels)
        keeps_alpha = (back.alpha and back.alpha.tobytes()) == (like.alpha and like.alpha.tobytes())
        if keeps_depth and keeps_alpha and back.pixels.shape == (height, width):
            return
    except _FAULTS:
        pass
    kind = "a 16-bit image" if is_deep else "this transparency in an image" if like.alpha else "an image"
    raise InputError(f"{name} cannot hold {kind} of {width:,} by {height:,} pixels; use .png or .tif", path)


def write_image(path: PathLike, picture: Picture) -> None:
    with replacing(path) as file:
        _write(file, format_of(path), picture)


def _write(file: IO[bytes], name: str, picture: Picture) -> None:
    image = Image.fromarray(picture.pixels)
    if picture.alpha:
        # More formats take RGBA than grey with alpha.
        image = image.convert("LA" if name in ("PNG", "TIFF") else "RGBA")
        image.putalpha(picture.alpha)
    image.save(file, name)
