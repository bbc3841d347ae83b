"""Finding an embedder's files, in a folder or in a repository on Hugging Face."""

import json
from pathlib import Path
from typing import NamedTuple

from plait.errors import InputError

# The smallest and fastest first.
_MODELS = ["model_quantized.onnx", "model_quint8_avx2.onnx", "model.onnx"]
_PLACES = [f"{folder}{name}" for name in _MODELS for folder in ("onnx/", "")]
_LONGEST_WINDOW = 256
_REMEDY = "make a folder that has both with: plait export --encoder NAME -o FOLDER"


class Files(NamedTuple):
    model: Path
    tokenizer: Path

    @classmethod
    def named(cls, name: str) -> "Files":
        """A path that exists comes first. It may be that of the model, to choose among several in a folder."""
        if (path := Path(name)).is_file():
            model, folders = path, [path.parent, path.parent.parent]
        else:
            folder = path if path.is_dir() else _downloaded(name)
            models = [folder / place for place in _PLACES if (folder / place).is_file()] or sorted(
                folder.glob("*.onnx")
            )
            if not models:
                raise InputError(
                    f"an embedder is an ONNX file and a tokenizer.json, but this has no ONNX file; {_REMEDY}", name
                )
            model, folders = models[0], [folder, models[0].parent]
        for folder in folders:
            if (tokenizer := folder / "tokenizer.json").is_file():
                return cls(model, tokenizer)
        raise InputError(
            f"an embedder is an ONNX file and a tokenizer.json, but this has no tokenizer.json; {_REMEDY}", name
        )

    def window(self) -> int:
        """How many pieces to read at once. RoBERTa and its kin spend two positions on an offset."""
        config = self.tokenizer.with_name("config.json")
        positions = json.loads(config.read_bytes()).get("max_position_embeddings") if config.is_file() else None
        return min(positions - 2, _LONGEST_WINDOW) if positions and positions > 0 else _LONGEST_WINDOW


def _downloaded(name: str) -> Path:
    """Only the one model that is needed, and nothing if the cache has it."""
    import huggingface_hub as hub
    from huggingface_hub.errors import HFValidationError, RepositoryNotFoundError

    try:
        for place in _PLACES:
            cached = [hub.try_to_load_from_cache(name, file) for file in (place, "tokenizer.json")]
            if all(isinstance(file, str) for file in cached):
                return Path(str(cached[1])).parent
        files = hub.list_repo_files(name)
        models = [place for place in _PLACES if place in files][:1]
        wanted = ["tokenizer.json", "config.json", *models, *(f"{model}_data" for model in models)]
        return Path(hub.snapshot_download(name, allow_patterns=wanted))
    except Exception as error:  # its releases use different HTTP clients, with errors of their own
        status = getattr(getattr(error, "response", None), "status_code", None)
        if isinstance(error, HFValidationError | RepositoryNotFoundError) or status in (401, 403, 404):
            cause = (
                "there is no such folder, nor a Hugging Face repository that you can read; check the embedder's name"
            )
        else:
            cause = (
                f"there is no such folder, and the download failed ({type(error).__name__}); connect, or name a folder"
            )
        raise InputError(cause, name) from error
