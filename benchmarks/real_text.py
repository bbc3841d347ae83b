"""Default settings on what people have: queries as they type them, any corpus, a little data, a few more sentences."""

import harness  # isort: skip
import gzip
import random

from harness import table
from peers import crfsuite
from tagging import conlleval_f1

import plait
from plait.data.spans import read_spans

QUERY_CORPORA = ("snips", "atis", "top-navigation")
TYPINGS = {
    "Plain": str,
    "With ?": "{}?".format,
    "With .": "{}.".format,
    "With an emoji": "{}🙂".format,
    "Title Case": str.title,
    "UPPER CASE": str.upper,
}


def raw_queries(folder):
    """As an annotation tool exports them: a text, and slots as offsets into it."""
    records = []
    for query in plait.read(folder):
        slots = [(query.offsets[a][0], query.offsets[b - 1][1], kind) for a, b, kind in read_spans(query.tags)]
        records.append({"text": query.text, "intent": query.intent, "slots": slots})
    return records


def query_columns(folder):
    """Each query as rows of a word and its tag."""
    words, tags = (gzip.decompress((folder / f"seq.{side}.gz").read_bytes()).decode() for side in ("in", "out"))
    return [list(zip(*map(str.split, lines))) for lines in zip(words.splitlines(), tags.splitlines())]


def retyped(record, typing):
    """A capital may be longer than its small letter, so an offset is measured again."""
    text, added = record["text"], len(typing(""))
    slots = [(*(len(typing(text[:at])) - added for at in (a, b)), kind) for a, b, kind in record["slots"]]
    return record | {"text": typing(text), "slots": slots}


def typed_queries(data, scratch):
    rows = []
    for corpus in QUERY_CORPORA:
        model, test = plait.tasks.IntentModel().fit(data / corpus / "train"), raw_queries(data / corpus / "test")
        scores = [model.evaluate([retyped(each, how) for each in test])["joint_accuracy"] for how in TYPINGS.values()]
        rows.append([corpus, *scores, scores[0] - min(scores)])
    table("Whole queries right, as people type them", ["Corpus", *TYPINGS, "Worst loss"], rows)


def upos(path):
    return [list(map(list, zip(doc.forms, doc.column("upos")))) for doc in plait.read(path)]


def tagging_corpora(data):
    """Each one's name, and its training and test sentences."""
    chunks = [crfsuite.read(data / f"conll2000/{part}.txt.gz") for part in ("train", "test")]
    yield "conll2000", *chunks
    yield "conll2000, words only", *([[row[::2] for row in rows] for rows in part] for part in chunks)
    yield (
        "wnut17",
        *(crfsuite.read(data / f"wnut17/{name}.gz") for name in ("wnut17train.conll", "emerging.test.annotated")),
    )
    yield "mit-movie", *(crfsuite.read(data / f"mit-movie/{part}.txt.gz") for part in ("train", "test"))
    for name in ("ud-en-ewt", "ud-fr-sequoia", "ud-hu-szeged", "ud-zh-gsdsimp"):
        yield name, *(upos(next((data / name).glob(f"*{part}.conllu.gz"))) for part in ("train", "test"))


def tagging_score(test, predicted):
    if any(row[-1].startswith("B-") for rows in test for row in rows):
        return conlleval_f1(test, predicted)
    right = [row[-1] == tag for rows, tags in zip(test, predicted) for row, tag in zip(rows, tags)]
    return 100 * sum(right) / len(right)


def defaults(data, scratch):
    rows = []
    for name, whole, test in tagging_corpora(data):
        inputs, with_pos = [[row[:-1] for row in rows] for rows in test], len(test[0][0]) > 2
        for train in [whole, whole[:500]][: 1 + (len(whole) > 500)]:
            ours, theirs = tagging_score(test, plait.tasks.Tagger().fit(train).predict(inputs)), []
            for c2 in (1.0, 0.1):
                crfsuite.train(train, scratch / "model", with_pos=with_pos, c2=c2)
                theirs.append(tagging_score(test, crfsuite.tagger(scratch / "model", with_pos)(inputs)))
            rows.append([name, f"{len(train):,}", ours, max(theirs), f"{ours - max(theirs):+.2f}"])
    table("Default settings on every tagging corpus", ["Corpus", "Sentences", "plait", "CRFsuite", "Lead"], rows)


def continued_corpora(data):
    """Each task's name and class, its training examples, its test data and its measure."""
    tasks, corpora = plait.tasks, {name: parts for name, *parts in tagging_corpora(data)}
    yield "tagger, wnut17", tasks.Tagger, *corpora["wnut17"], "f1"
    yield "tagger, mit-movie", tasks.Tagger, *corpora["mit-movie"], "f1"
    yield "hmm, ud-hu-szeged", tasks.HMM, *corpora["ud-hu-szeged"], "accuracy"
    for name in ("atis", "top-navigation"):
        yield (
            f"intent, {name}",
            tasks.IntentModel,
            raw_queries(data / name / "train"),
            data / name / "test",
            "joint_accuracy",
        )
    train, test = (data / f"ud-hu-szeged/hu_szeged-ud-{part}.conllu.gz" for part in ("train", "test"))
    trees = plait.read(train)
    yield "parser, ud-hu-szeged", tasks.Parser, trees, test, "las"
    train, test = (data / f"craft-treebank/{part}.tree.gz" for part in ("train", "test"))
    yield "constituency, craft", tasks.ConstituencyParser, plait.read(train, "trees"), test, "f1"


def twenty_more(data, scratch):
    rows = []
    for name, task, examples, test, measure in continued_corpora(data):
        random.Random(0).shuffle(examples)
        model = task().fit(examples[20:])
        model.save(scratch / "model")
        before = model.evaluate(test)[measure]
        after = [
            plait.load(scratch / "model").fit_more(more).evaluate(test)[measure]
            for more in (examples[20:40], examples[:20])
        ]
        rows.append([name, before, *after, f"{min(after) - before:+.2f}"])
    table("Twenty more sentences", ["", "Before", "Of its own", "New ones", "Worst change"], rows)


if __name__ == "__main__":
    harness.main(typed_queries, defaults, twenty_more)
