"""Train spaCy's NER as its quickstart does for a CPU. Arguments: TRAIN DEV FOLDER, and a file for the seconds."""

import json
import sys
import time
from pathlib import Path

import spacy
from spacy.cli.init_config import init_config
from spacy.cli.train import train
from spacy.tokens import DocBin

if __name__ == "__main__":
    *parts, folder, seconds = map(Path, sys.argv[1:])
    folder.mkdir(exist_ok=True)
    nlp, paths = spacy.blank("en"), {}
    for name, part in zip(("train", "dev"), parts):
        docs = DocBin()
        for record in map(json.loads, part.read_text().splitlines()):
            doc = nlp(record["text"])
            doc.ents = [doc.char_span(*each, alignment_mode="expand") for each in record["entities"]]
            docs.add(doc)
        docs.to_disk(paths.setdefault(f"paths.{name}", str(folder / f"{name}.spacy")))
    init_config(pipeline=["ner"], optimize="efficiency").to_disk(folder / "config.cfg")
    start = time.process_time()
    train(folder / "config.cfg", folder, overrides=paths)
    seconds.write_text(str(time.process_time() - start))
