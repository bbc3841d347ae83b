"""The tasks with encoders, with default settings. They run on a GPU if there is one."""

import harness  # isort: skip
import time
from contextlib import nullcontext
from unittest.mock import patch

import numpy as np
import torch
from alignment import files
from harness import table

import plait
from plait.metrics.links import LinkMetric
from plait.tasks import Aligner, IntentModel, Parser, Tagger
from plait.tasks.labeller.tagset import Tagset

DEVICE = torch.cuda.get_device_name() if torch.cuda.is_available() else "CPU"
DISTILBERT, MULTILINGUAL = "distilbert/distilbert-base-uncased", "google-bert/bert-base-multilingual-cased"


def fitted(model, *corpora, **more):
    """The model, then its device and the seconds that its training took on the clock."""
    start = time.perf_counter()
    return model.fit(*corpora, **more), DEVICE if model.encoding else "CPU", round(time.perf_counter() - start)


def softmax(self, scores, transition, lengths):
    """A chain with no transitions and no constraints scores each word on its own."""
    return plait.Chain(scores, np.zeros_like(transition), lengths)


def bilstm(data, scratch):
    rows = []
    for name, output in [("CRF", nullcontext()), ("softmax", patch.object(Tagset, "chain", softmax))]:
        with output:
            model, *cost = fitted(Tagger(encoder="bilstm"), data / "conll2000/train.txt.gz")
            rows.append([name, model.evaluate(data / "conll2000/test.txt.gz")["f1"], *cost])
    table("BiLSTM on CoNLL-2000 chunks, with POS", ["Output", "F1", "Device", "Training (s)"], rows)


def intents(folder):
    model, *cost = fitted(IntentModel(encoder=DISTILBERT), folder / "train")
    report = model.evaluate(folder / "test")
    rows = [["DistilBERT, tuned", report["f1"], report["intent_accuracy"], *cost]]
    table(f"DistilBERT on {folder.name}", ["", "Slot F1", "Intent", "Device", "Training (s)"], rows)


def snips(data, scratch):
    intents(data / "snips")


def top_navigation(data, scratch):
    intents(data / "top-navigation")


def parsing(data, scratch):
    train, test = (data / f"ud-hu-szeged/hu_szeged-ud-{part}.conllu.gz" for part in ("train", "test"))
    rows = []
    for encoder in (None, "bilstm"):
        for order in (1, 2):
            model, *cost = fitted(Parser(order, encoder=encoder), train)
            report = model.evaluate(test)
            rows.append([encoder or "sparse", order, report["uas"], report["las"], *cost])
    table("A BiLSTM parser on UD Hungarian-Szeged", ["", "Order", "UAS", "LAS", "Device", "Training (s)"], rows)


def mutual_argmax(cosines):
    return [(i, k) for i, k in enumerate(cosines.argmax(axis=1).tolist()) if cosines[:, k].argmax() == i]


def alignment(data, scratch):
    rows = []
    for language in ("es", "hu", "ru"):
        dev, test, text = files(data, language, scratch)
        model, *cost = fitted(Aligner(encoder=MULTILINGUAL), dev, text=text)
        pairs = plait.read(test, "bitext")
        cosines = model.similarity(pairs, model.normalizer)
        guesses = (pair.replace(links=mutual_argmax(layers[0])) for pair, layers in zip(pairs, cosines))
        baseline = LinkMetric().over(zip(pairs, guesses))["aer"]
        rows.append([language, model.evaluate(test)["aer"], baseline, *cost])
    header = ["", "AER", "Mutual argmax of words at layer 8", "Device", "Training (s)"]
    table("The aligner with multilingual BERT", header, rows)


if __name__ == "__main__":
    harness.main(bilstm, snips, top_navigation, parsing, alignment)
