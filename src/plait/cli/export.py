"""`plait export`."""

import shutil
import tempfile
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import plait
from plait.cli import options
from plait.cli.display import note
from plait.data import outputs
from plait.errors import InputError, require


def export(
    output: Annotated[str, Option("--output", "-o", metavar="PATH", help="Where to save it.", show_default=False)],
    model: Annotated[str | None, Argument(metavar="MODEL", help="A trained model.", show_default=False)] = None,
    encoder: Annotated[
        str | None, Option(metavar="NAME", help="Instead, make a folder for --embedder of this Hugging Face model.")
    ] = None,
    quantize: Annotated[bool, Option(help="Keep an encoder's weights in 8 bits: smaller and faster.")] = True,
) -> None:
    """Save a model that needs less: a tuned encoder in ONNX, with no PyTorch; a bilingual model's target parser."""
    if (model is None) == (encoder is None):
        raise InputError("name either a trained model or an --encoder")
    if encoder is not None:
        _export_encoder(encoder, Path(output), quantize)
    elif model is not None:
        options.check_output(output, outputs.MODEL, model)
        if isinstance(loaded := plait.load(model), plait.tasks.BilingualParser):
            loaded.target_parser.save(output)
        elif getattr(loaded, "is_exportable", False):
            loaded.export(output, quantize)
        else:
            raise InputError("only a bilingual model, or one that tuned a pretrained --encoder, can be exported", model)
    note(f"saved {output}")


def _export_encoder(name: str, folder: Path, quantize: bool) -> None:
    if folder.exists():
        raise InputError("this exists already; name a new folder", folder)
    require("torch", "exporting an encoder", "transformers")
    from plait.nn.export import write_onnx
    from plait.nn.pretrained import Pretrained

    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        (unfinished := Path(scratch) / "embedder").mkdir()
        write_onnx(Pretrained.named(name), name, unfinished, quantize)
        shutil.move(unfinished, folder)
