"""UDPipe 1's parser with its default options, on gold tags. Usage: udpipe.py TRAIN MODEL"""

import gzip
import sys
from pathlib import Path

from ufal import udpipe


def read(path):
    with gzip.open(path, "rt", encoding="utf-8") as file:
        return file.read()


def train(path, model):
    reader, sentences = udpipe.InputFormat.newConlluInputFormat(), udpipe.Sentences()
    reader.setText(read(path))
    while reader.nextSentence(sentence := udpipe.Sentence()):
        sentences.append(sentence)
    trained = udpipe.Trainer.train("morphodita_parsito", sentences, udpipe.Sentences(), "none", "none", "")
    Path(model).write_bytes(trained if isinstance(trained, bytes) else trained.encode("utf-8", "surrogateescape"))


def parser(path):
    """A function from CoNLL-U text to CoNLL-U text."""
    model = udpipe.Model.load(str(path))
    return lambda text: udpipe.Pipeline(model, "conllu", udpipe.Pipeline.NONE, "", "conllu").process(text)


if __name__ == "__main__":
    train(*sys.argv[1:])
