"""Models as Python packages, which name themselves in the entry points of the group "plait.models"."""

import base64
import errno
import hashlib
import os
import re
import zipfile
from pathlib import Path

from plait.data.files import PathLike, replacing
from plait.errors import InputError

_GROUP, _FILE = "plait.models", "model.plait"
_NAME, _VERSION = re.compile(r"[a-z][a-z0-9]*([-_][a-z0-9]+)*"), re.compile(r"(0|[1-9][0-9]*)(\.(0|[1-9][0-9]*))*")


def model_path(place: PathLike) -> Path:
    """A path that exists, or else the file of the installed model of that name. None of its package's code is run."""
    if not (isinstance(place, str) and _NAME.fullmatch(place)) or (Path(place).exists() and not Path(place).is_dir()):
        return Path(place)
    from importlib.metadata import entry_points

    for entry in entry_points(group=_GROUP, name=place):
        if entry.dist is not None:
            return Path(str(entry.dist.locate_file(f"{entry.module.replace('.', '/')}/{_FILE}")))
    if Path(place).is_dir():
        return Path(place)
    advice = "install it from a copy of plait's source: pip install ./models/en" if place == "en" else ""
    advice = advice or f"its package would be plait-model-{place}"
    raise FileNotFoundError(errno.ENOENT, f"{os.strerror(errno.ENOENT)}, nor an installed model; {advice}", place)


def write_wheel(model: Path, name: str, version: str, folder: Path, card: str, licence: str | None, needs: str) -> Path:
    """A wheel that holds the model and no code. `card` is its description, and `needs` the plait that reads it."""
    if not _NAME.fullmatch(name):
        raise InputError(f"the name must be small letters and digits, with - or _ between its parts, not {name!r}")
    if not _VERSION.fullmatch(version):
        raise InputError(f"the version must be numbers with dots between, such as 1.0, not {version!r}")
    package = f"plait_model_{name.replace('-', '_')}"
    about = f"{package}-{version}.dist-info"
    headers = {"Metadata-Version": "2.1", "Name": package.replace("_", "-"), "Version": version}
    headers |= {"Requires-Dist": needs, "Description-Content-Type": "text/markdown"}
    if licence is not None:
        headers["License"] = " ".join(licence.split())
    contents = {
        f"{package}/{_FILE}": model.read_bytes(),
        f"{about}/METADATA": ("".join(f"{key}: {value}\n" for key, value in headers.items()) + f"\n{card}").encode(),
        f"{about}/WHEEL": b"Wheel-Version: 1.0\nGenerator: plait\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{about}/entry_points.txt": f"[{_GROUP}]\n{name} = {package}\n".encode(),
    }
    rows = [f"{path},sha256={_digest(content)},{len(content)}\n" for path, content in contents.items()]
    contents[f"{about}/RECORD"] = "".join([*rows, f"{about}/RECORD,,\n"]).encode()
    folder.mkdir(parents=True, exist_ok=True)
    with (
        replacing(wheel := folder / f"{package}-{version}-py3-none-any.whl") as file,
        zipfile.ZipFile(file, "w") as out,
    ):
        for path, content in contents.items():
            # With no date, the same model gives the same wheel.
            out.writestr(zipfile.ZipInfo(path), content, zipfile.ZIP_DEFLATED)
    return wheel


def _digest(content: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")
