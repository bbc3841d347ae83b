"""python-crfsuite with the usual window features: `crfsuite.py ALGORITHM TRAIN MODEL` trains a model."""

import gzip
import itertools
import sys

import pycrfsuite

SETTINGS = {"lbfgs": {"c2": 1.0, "max_iterations": 100}, "ap": {"max_iterations": 10}}


def read(path):
    with gzip.open(path, "rt", encoding="utf-8") as file:
        rows = (line.split() for line in file)
        return [list(group) for has_words, group in itertools.groupby(rows, bool) if has_words]


def shape(word):
    kinds = ("X" if each.isupper() else "x" if each.islower() else "0" if each.isdigit() else each for each in word)
    return "".join(kind for kind, _ in itertools.groupby(kinds))


def features(rows, with_pos=True):
    """From rows that begin with a word and, if `with_pos`, its part of speech."""
    edge = ["<edge>"] * 2
    words = edge + [row[0].lower() for row in rows] + edge
    shapes = edge + [shape(row[0]) for row in rows] + edge
    tags = edge + [row[1] for row in rows if with_pos] + edge
    sentence = []
    for i, row in enumerate(rows, 2):
        word = words[i]
        found = ["bias", f"form={row[0]}", f"before={words[i - 1]}|{word}", f"after={word}|{words[i + 1]}"]
        found += [f"w{at}={words[i + at]}" for at in range(-2, 3)]
        found += [f"prefix{size}={word[:size]}" for size in range(1, 5)]
        found += [f"suffix{size}={word[-size:]}" for size in range(1, 5)]
        found += [f"s{at}={shapes[i + at]}" for at in range(-1, 2)]
        found.append(f"sss={shapes[i - 1]}|{shapes[i]}|{shapes[i + 1]}")
        sentence.append(found)
        if not with_pos:
            continue
        found += [f"t{at}={tags[i + at]}" for at in range(-2, 3)]
        found += [f"tt{at}={tags[i + at]}|{tags[i + at + 1]}" for at in range(-2, 2)]
        found += [f"ttt{at}={tags[i + at]}|{tags[i + at + 1]}|{tags[i + at + 2]}" for at in range(-2, 1)]
    return sentence


def train(sentences, model, algorithm="lbfgs", with_pos=True, **settings):
    trainer = pycrfsuite.Trainer(algorithm, SETTINGS[algorithm] | settings, verbose=False)
    for rows in sentences:
        trainer.append(features(rows, with_pos), [row[-1] for row in rows])
    trainer.train(str(model))


def tagger(model, with_pos=True):
    loaded = pycrfsuite.Tagger()
    loaded.open(str(model))
    return lambda sentences: [loaded.tag(features(rows, with_pos)) for rows in sentences]


if __name__ == "__main__":
    algorithm, corpus, model = sys.argv[1:]
    train(read(corpus), model, algorithm)
