"""UDPipe 1 with its default options: the parser on gold tags, or every stage. Usage: udpipe.py TRAIN MODEL [all]"""

import gzip
import sys
from pathlib import Path

from ufal import udpipe


def read(path):
    with gzip.open(path, "rt", encoding="utf-8") as file:
        return file.read()


def train(path, model, stages="parser"):
    reader, sentences = udpipe.InputFormat.newConlluInputFormat(), udpipe.Sentences()
    reader.setText(read(path))
    while reader.nextSentence(sentence := udpipe.Sentence()):
        sentences.append(sentence)
    others = "" if stages == "all" else "none"
    trained = udpipe.Trainer.train("morphodita_parsito", sentences, udpipe.Sentences(), others, others, "")
    Path(model).write_bytes(trained if isinstance(trained, bytes) else trained.encode("utf-8", "surrogateescape"))


def parser(path):
    """A function from CoNLL-U text to CoNLL-U text."""
    model = udpipe.Model.load(str(path))
    return lambda text: udpipe.Pipeline(model, "conllu", udpipe.Pipeline.NONE, "", "conllu").process(text)


def pipeline(path):
    """A function from running text to CoNLL-U text."""
    model = udpipe.Model.load(str(path))
    return lambda text: udpipe.Pipeline(model, "tokenize", "", "", "conllu").process(text)


if __name__ == "__main__":
    train(*sys.argv[1:])
