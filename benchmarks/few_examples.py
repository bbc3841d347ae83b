"""Default settings on a few examples: intents beside TF-IDF, and spans beside CRFsuite."""

import harness  # isort: skip
import gzip
import json
import random

from harness import table
from peers import crfsuite
from real_text import query_columns
from tagging import conlleval_f1

import plait

SIZES = (20, 100, 400)


def records(path):
    with gzip.open(path, "rt", encoding="utf-8") as file:
        return [json.loads(line) for line in file]


def tf_idf_accuracy(train, test):
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.pipeline import make_pipeline, make_union
    from sklearn.svm import LinearSVC

    words = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)
    characters = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True)
    (texts, intents), (test_texts, test_intents) = (
        zip(*((record["text"], record["intent"]) for record in part)) for part in (train, test)
    )
    model = make_pipeline(make_union(words, characters), LinearSVC()).fit(texts, intents)
    return 100 * model.score(test_texts, test_intents)


def intents(data, scratch):
    rows = []
    for corpus in ("clinc150", "banking77"):
        test = records(data / corpus / "test.jsonl.gz")
        for examples in (5, 10):
            train = records(data / corpus / f"train-{examples}.jsonl.gz")
            ours = plait.tasks.IntentModel().fit(train).evaluate(test)["intent_accuracy"]
            theirs = tf_idf_accuracy(train, test)
            rows.append([corpus, examples, ours, theirs, f"{ours - theirs:+.2f}"])
    table("A few examples for each intent", ["Corpus", "Examples", "plait", "TF-IDF", "Lead"], rows)


def span_scores(train, test, scratch):
    """F1 of the tagger, of entities from raw text, and of CRFsuite with the better of its two priors."""
    inputs, theirs = [[row[:1] for row in rows] for rows in test], []
    for c2 in (1.0, 0.1):
        crfsuite.train(train, scratch / "model", with_pos=False, c2=c2)
        theirs.append(conlleval_f1(test, crfsuite.tagger(scratch / "model", with_pos=False)(inputs)))
    for name, sentences in [("train.txt", train), ("test.txt", test)]:
        lines = ("".join(f"{word}\t{tag}\n" for word, tag in rows) + "\n" for rows in sentences)
        (scratch / name).write_text("".join(lines), "utf-8")
    tagger = conlleval_f1(test, plait.tasks.Tagger().fit(train).predict(inputs))
    entities = plait.tasks.EntityRecognizer().fit(scratch / "train.txt").evaluate(scratch / "test.txt")["f1"]
    return tagger, entities, max(theirs)


def short_queries(data, scratch):
    corpora = {"mit-movie": [crfsuite.read(data / f"mit-movie/{part}.txt.gz") for part in ("train", "test")]}
    for name in ("atis", "top-navigation"):
        corpora[name] = [query_columns(data / name / part) for part in ("train", "test")]
    rows = []
    for name, (train, test) in corpora.items():
        samples = [random.Random(0).sample(train, size) for size in SIZES if size < len(train)]
        *few, (tagger, entities, theirs) = (span_scores(part, test, scratch) for part in (*samples, train))
        cells = [" / ".join(f"{f1:.1f}" for f1 in scores) for scores in few] + [""] * (len(SIZES) - len(few))
        rows.append([name, tagger, entities, theirs, f"{min(tagger, entities) - theirs:+.2f}", *cells])
    table("Slots of short queries", ["Corpus", "Tagger", "Entities", "CRFsuite", "Lead", *map(str, SIZES)], rows)


if __name__ == "__main__":
    harness.main(intents, short_queries)
