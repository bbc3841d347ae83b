"""Reading a Hugging Face model or folder. transformers makes up what is missing, so each part is checked."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import transformers
from torch import nn

from plait.errors import InputError

_NO_TOKENIZER = "there are no tokenizer files, such as tokenizer.json; add them with the tokenizer's save_pretrained"


def read_model(name: str) -> tuple[Any, list[nn.Parameter]]:
    """The model, and those of its parameters that the files did not fill."""
    with as_input_error(name, "this is not bilstm, and no encoder can be loaded from it"):
        model, report = transformers.AutoModel.from_pretrained(
            name, trust_remote_code=False, output_loading_info=True, ignore_mismatched_sizes=True
        )
    misshapen = (entry if isinstance(entry, str) else entry[0] for entry in report["mismatched_keys"])
    keys = {key.removeprefix(f"{model.base_model_prefix}.") for key in (*report["missing_keys"], *misshapen)}
    return model.float(), [parameter for key, parameter in model.named_parameters() if key in keys]


def read_tokenizer(name: str) -> Any:
    files = [file.name for file in Path(name).glob("*")]
    is_bare = files and not any("token" in file or "vocab" in file or file.endswith(".model") for file in files)
    try:
        with as_input_error(name, "the tokenizer cannot be loaded"):
            tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    except InputError as error:
        raise (InputError(_NO_TOKENIZER, name) if is_bare else error) from error.__cause__
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise InputError("this encoder's tokenizer has no tokenizer.json form, so it could not be saved", name)
    if not any(map(str.isalnum, "".join(_pieces(tokenizer)))):
        raise InputError(_NO_TOKENIZER, name)
    return tokenizer


def check_weights(name: str, encoder: nn.Module, unloaded: list[nn.Parameter]) -> None:
    """A checkpoint may lack the pooler and the decoder, which are never run."""
    used, empty = [entry for entry in encoder.named_parameters() if "pooler" not in entry[0]], set(unloaded)
    if lacking := [key for key, parameter in used if parameter in empty]:
        raise InputError(
            f"the weights do not match config.json: {len(lacking):,} of {len(used):,} are missing, "
            f"or have another name or shape, such as {lacking[0]}",
            name,
        )


def check_vocabulary(name: str, tokenizer: Any, encoder: Any) -> None:
    pieces, rows = max(_pieces(tokenizer).values()) + 1, len(encoder.get_input_embeddings().weight)
    if pieces > rows:
        raise InputError(f"the tokenizer has {pieces:,} pieces, but the model has embeddings for {rows:,}", name)


def _pieces(tokenizer: Any) -> dict[str, int]:
    special = {token.content for token in tokenizer.added_tokens_decoder.values() if token.special}
    return {piece: number for piece, number in tokenizer.get_vocab().items() if piece not in special}


@contextmanager
def as_input_error(name: str, fault: str) -> Iterator[None]:
    """Hundreds of architectures and several file formats fail with errors of every class."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        sentence = " ".join(str(error).split()).partition(". ")[0]
        raise InputError(f"{fault}: {sentence or type(error).__name__}", name) from error


@contextmanager
def quiet() -> Iterator[None]:
    """Loading would print progress bars, and a table of the head's weights, which are left over."""
    logging = transformers.utils.logging
    verbosity, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        logging.set_verbosity(logging.CRITICAL)
        logging.disable_progress_bar()
        try:
            yield
        finally:
            logging.set_verbosity(verbosity)
            if had_bars:
                logging.enable_progress_bar()
