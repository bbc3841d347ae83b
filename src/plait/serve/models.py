"""The models that a server holds, each of which follows its file."""

import asyncio
import gc
import logging
import zlib
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from plait.data.doc import Doc
from plait.data.views import as_record
from plait.display.showing import printable
from plait.errors import InputError
from plait.store.packages import model_path

# Between looks at a file, in seconds.
_PAUSE = 0.5
# Each thread has a heap of its own. With one, a new model takes the room that an earlier one left.
_LOADER = ThreadPoolExecutor(1)

# From a path to a model of text whose kernels are warm.
Loader = Callable[[Path], Any]


class ServedModel:
    def __init__(self, place: str, load: Loader) -> None:
        self.name, self.path, self._load = Path(place).name.removesuffix(".plait"), model_path(place), load
        self._seen = self._stamp()
        self.model, self.version = self._loaded()

    def _stamp(self) -> tuple[int, ...]:
        status = self.path.stat()
        return status.st_ino, status.st_size, status.st_mtime_ns

    def _loaded(self) -> tuple[Any, str]:
        return self._load(self.path), f"{self.name}-{zlib.crc32(self.path.read_bytes()):08x}"

    async def follow(self, on_reload: Callable[[str], None]) -> None:
        """Take up each new file. A batch keeps the model that it began with, so no request is lost."""
        while True:
            await asyncio.sleep(_PAUSE)
            try:
                stamp = self._stamp()
            except OSError:
                continue
            if stamp != self._seen:
                self._seen = stamp
                on_reload(await self._reload())

    async def _reload(self) -> str:
        log = logging.getLogger("plait")
        try:
            self.model, self.version = await asyncio.get_running_loop().run_in_executor(_LOADER, self._loaded)
        except Exception as error:
            log.warning("%s; %s goes on serving", printable(str(error)), self.version)
            return "refused"
        # The old model is in reference cycles, and the collector would come late.
        gc.collect()
        log.info("now serving %s", self.version)
        return "loaded"


@dataclass(frozen=True)
class Annotate:
    """From inputs to annotated docs, by the model that is being served then. Equal ones share a batch."""

    served: ServedModel
    options: tuple[tuple[str, Any], ...] = ()
    # If set, it equals no other. A reader takes a list's form from its first item, and numbers its sentences.
    apart: object = None

    def __call__(self, inputs: list[Any]) -> Sequence[Any]:
        model, options = self.served.model, dict(self.options)
        docs = list((model.stream if model.layer == "text" else model.docs_for)(inputs, **options))
        if len(docs) != len(inputs):
            raise InputError("each input must be one sentence, with at least one word")
        return docs


def record_of(doc: Any) -> dict[str, Any]:
    """The object that `plait predict --json` writes. Those of a running text's sentences are listed."""
    if isinstance(doc, Doc) and not doc.predicted:
        return {**doc.fields, "text": doc.text, "sentences": list(map(as_record, doc.sentences))}
    return as_record(doc)
