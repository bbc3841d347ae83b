"""Entities from raw text beside spaCy, with word vectors and an encoder; and queries outside a model's scope.

`with_vectors` needs spaCy's en_core_web_md, as an installed package or as the folder in the variable SPACY_VECTORS.
"""

import harness  # isort: skip
import json
import os
import random
import time
import zlib

from harness import table

import plait

CORPORA = {
    "wnut17": ("wnut17train.conll.gz", "emerging.dev.conll.gz", "emerging.test.annotated.gz"),
    "mit-movie": ("train.txt.gz", "dev.txt.gz", "test.txt.gz"),
}
HEADER = ["", "F1", "Calibration error", "Training (s)"]


def as_offsets(data, corpus, scratch):
    """Its parts as an annotation tool exports them: a text, which is the words with spaces between, and offsets."""
    paths = [scratch / f"{corpus}-{part}.jsonl" for part in ("train", "dev", "test")]
    for name, path in zip(CORPORA[corpus], paths):
        records = ({"text": each.text, "entities": each.spans} for each in plait.read(data / corpus / name))
        path.write_text("".join(json.dumps(each) + "\n" for each in records))
    return paths


def trained(name, train, test, scratch, *flags):
    seconds = harness.plait("train", "entities", train, "-o", scratch / "model", "--threads", 1, *flags).seconds
    report = harness.evaluate(scratch / "model", test)
    return [name, report["f1"], report["span_calibration_error"], round(seconds)]


def write_vectors(path):
    """In GloVe's form."""
    import spacy

    vocabulary = spacy.load(os.environ.get("SPACY_VECTORS", "en_core_web_md")).vocab
    rows = [" ".join(f"{number:.3f}" for number in row) for row in vocabulary.vectors.data]
    with path.open("w", encoding="utf-8") as file:
        for key, row in sorted(vocabulary.vectors.key2row.items(), key=lambda each: each[1]):
            if (word := vocabulary.strings[key]).isprintable() and " " not in word:
                file.write(f"{word} {rows[row]}\n")


def with_vectors(data, scratch):
    train, dev, test = as_offsets(data, "wnut17", scratch)
    write_vectors(vectors := scratch / "vectors.txt")
    runs = {
        "No flags": (),
        "--dev": ("--dev", dev),
        "--vectors": ("--vectors", vectors),
        "--vectors --dev": ("--vectors", vectors, "--dev", dev),
    }
    table("Entities in WNUT-17", HEADER, [trained(name, train, test, scratch, *flags) for name, flags in runs.items()])


def with_encoder(data, scratch):
    train, dev, test = as_offsets(data, "wnut17", scratch)
    flags = "--encoder", "FacebookAI/roberta-base", "--dev", dev, "--epochs", 3, "--batch-size", 16
    table("Entities in WNUT-17, with roberta-base", HEADER, [trained("3 epochs", train, test, scratch, *flags)])


def against_spacy(data, scratch):
    train, dev, test = as_offsets(data, "mit-movie", scratch)
    harness.peer("spacy_ner.py", train, dev, scratch / "spacy", scratch / "seconds")
    import spacy

    theirs = spacy.load(scratch / "spacy/model-best")
    # A first run compiles the kernels.
    trained("", dev, dev, scratch, "--epochs", 1)
    rows = [trained("plait, no --dev", train, test, scratch), trained("plait", train, test, scratch, "--dev", dev)]
    ours, texts = plait.load(scratch / "model"), [each.text for each in plait.read(test)]
    with (scratch / "theirs.jsonl").open("w") as file:
        for doc in theirs.pipe(texts):
            print(
                json.dumps({"text": doc.text, "entities": [(e.start_char, e.end_char, e.label_) for e in doc.ents]}),
                file=file,
            )
    f1 = json.loads(harness.plait("score", test, scratch / "theirs.jsonl", "--json").output)["f1"]
    rows.append([f"spaCy {spacy.__version__}", f1, "", round(float((scratch / "seconds").read_text()))])
    plait.set_threads(1)
    times, words = (
        harness.best_times(lambda: ours.predict(texts), lambda: list(theirs.pipe(texts)), rounds=3),
        len(" ".join(texts).split()),
    )
    speeds = ["", *(f"{words / each:,.0f}" for each in times)]
    table("Entities in mit-movie", [*HEADER, "Words a second"], [[*row, each] for row, each in zip(rows, speeds)])


def with_surnames(path, share):
    """Records in which this share of the directors have their last word marked too."""
    records, rng = [], random.Random(0)
    for document in plait.read(path):
        text, spans = document.text, list(document.spans)
        for start, end, kind in document.spans:
            if kind == "DIRECTOR" and " " in text[start:end] and rng.random() < share:
                spans.append((text.rindex(" ", start, end) + 1, end, "SURNAME"))
        records.append({"text": text, "entities": spans})
    return records


def layers_or_tree(data, scratch):
    train, dev, _ = (data / "mit-movie" / name for name in CORPORA["mit-movie"])
    rows = []
    for name, share in {"None": 0, "One in 100": 0.01, "All": 1}.items():
        models = (plait.tasks.EntityRecognizer(nested).fit(with_surnames(train, share)) for nested in (None, True))
        rows.append([name, *(model.evaluate(with_surnames(dev, share))["f1"] for model in models)])
    table("Nested entities in mit-movie: F1 on the dev data", ["Surnames marked", "Layers", "--nested"], rows)


def many_types(data, scratch):
    """On 3,000 records of mit-movie, where an entity's type is a hash of its text."""
    documents, rows = list(plait.read(data / "mit-movie" / CORPORA["mit-movie"][0]))[:3_000], []
    plait.set_threads(1)
    # The first run compiles the kernels.
    for types in (4, 40, 400):
        records = []
        for text, spans in ((document.text, document.spans) for document in documents):
            hashed = [(start, end, f"T{zlib.crc32(text[start:end].encode()) % types}") for start, end, _ in spans]
            records.append({"text": text, "entities": hashed})
        began = time.process_time()
        model = plait.tasks.EntityRecognizer(epochs=1).fit(records, records[:1])
        trained_at = time.process_time()
        model.predict(records)
        rows.append([types, trained_at - began, time.process_time() - trained_at])
    table("Entities of many types", ["Types", "An epoch (s)", "Prediction (s)"], rows[1:])


def memory(data, scratch):
    train, _, test = as_offsets(data, "wnut17", scratch)
    harness.plait("train", "entities", train, "-o", scratch / "model", "--epochs", 1)
    texts, rows = "".join(each.text + "\n" for each in plait.read(test)), []
    for copies in (1, 4, 40):
        (scratch / "in.txt").write_text(texts * copies, "utf-8")
        run = harness.plait("predict", scratch / "model", scratch / "in.txt", "-o", scratch / "out", "--threads", 1)
        rows.append([f"{len(texts.split()) * copies:,}", round(run.megabytes)])
    table("Memory of predicting entities", ["Words", "Peak (MB)"], rows[1:])


def scope(data, scratch):
    corpora, rows = ("snips", "atis", "top-navigation"), []
    texts = {name: [each.text for each in plait.read(data / name / "test")] for name in corpora}
    for name in corpora:
        model = plait.tasks.IntentModel().fit(data / name / "train")
        kept = {
            each: 100 * sum(answer["in_scope"] for answer in model.predict(own)) / len(own)
            for each, own in texts.items()
        }
        others = [100 - share for each, share in kept.items() if each != name]
        rows.append([name, kept[name], *("" if each == name else 100 - kept[each] for each in corpora), min(others)])
    table(
        "Queries outside a model's scope", ["Model", "Keeps", *(f"Rejects {each}" for each in corpora), "Worst"], rows
    )


if __name__ == "__main__":
    harness.main(with_vectors, with_encoder, against_spacy, layers_or_tree, many_types, memory, scope)
