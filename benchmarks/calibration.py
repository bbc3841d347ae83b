"""The expected calibration error of every kind of probability, with default settings."""

import harness  # isort: skip
import gzip

from harness import table

from plait.tasks import HMM, Aligner, EntityRecognizer, IntentModel, Parser, Pipeline, Tagger

HEADER = ["Task", "", "Probabilities", "No dev file", "With one", "Worst"]


def corpora(data):
    """The training, dev and test data of each."""
    parts = "train", "dev", "test"
    paths = {name: [data / name / part for part in parts] for name in ("snips", "atis", "top-navigation")}
    paths["wnut17"] = [
        data / f"wnut17/{name}.gz" for name in ("wnut17train.conll", "emerging.dev.conll", "emerging.test.annotated")
    ]
    paths["mit-movie"] = [data / f"mit-movie/{part}.txt.gz" for part in parts]
    for name in ("clinc150", "banking77"):
        paths[name] = [data / name / f"{part}.jsonl.gz" for part in ("train-5", "dev", "test")]
    for name in ("ud-hu-szeged", "ud-fr-sequoia"):
        paths[name] = [next((data / name).glob(f"*{part}.conllu.gz")) for part in parts]
    return paths


def row(task, corpus, plain, reports):
    """`plain` names the probabilities that a report's own "calibration_error" is about."""
    kinds = [name for name in reports[0] if name.endswith("calibration_error")]
    names = ", ".join(kind.removesuffix("calibration_error").strip("_") or plain for kind in kinds)
    cells = [", ".join(f"{report[kind]:.1f}" for kind in kinds) for report in reports]
    return [task.task, corpus, names, *cells, f"{max(report[kind] for report in reports for kind in kinds):.1f}"]


def link_rows(language, text, gold, test):
    for name, paths in [("in its text", (text, test)), ("new text", (text,))]:
        lines = (line for path in paths for line in gzip.decompress(path.read_bytes()).decode().splitlines())
        pairs = [line.split("\t")[:2] for line in lines]
        models = Aligner().fit_text(pairs), Aligner().fit(gold, text=pairs)
        yield row(Aligner, f"xl-wa {language}, {name}", "link", [model.evaluate(test) for model in models])


def calibration(data, scratch):
    paths, rows = corpora(data), []
    for task, names, plain in [
        (Tagger, ("wnut17", "mit-movie", "ud-fr-sequoia"), "tag"),
        (HMM, ("ud-hu-szeged",), "tag"),
        (EntityRecognizer, ("wnut17", "mit-movie"), "tag"),
        (IntentModel, ("snips", "atis", "top-navigation", "clinc150", "banking77"), "tag"),
        (Parser, ("ud-hu-szeged", "ud-fr-sequoia"), "arc"),
        (Pipeline, ("ud-hu-szeged",), "arc"),
    ]:
        for name in names:
            train, dev, test = paths[name]
            rows.append(
                row(task, name, plain, [task().fit(train, held_out).evaluate(test) for held_out in (None, dev)])
            )
    for language in ("es", "hu", "ru"):
        # The links of these training files are automatic, so the gold to learn from is the dev file.
        text, gold, test = (data / f"xl-wa/{language}/{part}.tsv.gz" for part in ("train", "dev", "test"))
        rows += link_rows(language, text, gold, test)
    table("Calibration error", HEADER, rows)


if __name__ == "__main__":
    harness.main(calibration)
