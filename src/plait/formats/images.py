"""Binary and grey images, in any format that Pillow knows."""

import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps

from plait.errors import InputError
from plait.formats.files import PathLike, replacing

# An A4 page at 300 dots an inch fits, and is restored within 4 GB.
MOST_PIXELS = 9_000_000


class Picture(NamedTuple):
    pixels: np.ndarray  # (H, W) of bool, uint8 or uint16
    alpha: Image.Image | None = None


def read_image(path: PathLike) -> Picture:
    with Path(path).open("rb") as file, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            image = Image.open(file)
            if image.width * image.height > MOST_PIXELS:
                raise Image.DecompressionBombError
            upright = ImageOps.exif_transpose(image)
        except Image.DecompressionBombError:
            raise InputError(f"the image has more than the limit of {MOST_PIXELS:,} pixels", path) from None
        except (OSError, SyntaxError, ValueError):
            raise InputError("not an image, or a damaged one", path) from None
    if upright.mode == "1":
        return Picture(np.asarray(upright))
    if upright.mode[0] in "IF":
        pixels = np.asarray(upright)
        if upright.mode == "F" or pixels.min() < 0 or pixels.max() >= 2**16:
            raise InputError("the pixels must be whole numbers of up to 16 bits", path)
        return Picture(pixels.astype(np.uint16))
    red, green, blue, alpha = upright.convert("RGBA").split()
    if not red.tobytes() == green.tobytes() == blue.tobytes():
        raise InputError("this image is in colour; convert it to grey first", path)
    return Picture(np.asarray(red), alpha if alpha.getextrema() != (255, 255) else None)


def format_of(path: PathLike) -> str:
    name = Image.registered_extensions().get(Path(path).suffix.lower())
    if name is None or name not in Image.SAVE:
        raise InputError("the name must end in that of an image format, such as .png", path)
    return name


def write_image(path: PathLike, picture: Picture) -> None:
    image = Image.fromarray(picture.pixels)
    if picture.alpha:
        image.putalpha(picture.alpha)
    with replacing(path) as file:
        image.save(file, format_of(path))
