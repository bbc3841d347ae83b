"""Commands at each stated limit and just past it, and on ten times the usual data, under caps on memory and time."""

import harness  # isort: skip
import json

import numpy as np
from harness import table
from overheads import corpora
from PIL import Image

from plait import tasks
from plait.data.files import read_lines

CAPS = {"most_bytes": 4 * 2**30, "most_seconds": 900}
rng = np.random.default_rng(0)


def tree(words):
    return f"(S {' '.join(['(DT the) (NN dog)'] * (words // 2))}{' (NN dog)' * (words % 2)})"


def conllu(words):
    return "".join(f"{n}\tkutya\tkutya\tNOUN\t_\tCase=Nom\t_\t_\t_\t_\n" for n in range(1, words + 1))


def entities(types, words=1):
    text = " ".join(["Ada"] * words)
    return "".join(
        json.dumps({"text": f"{text} {n}", "entities": [[0, len(text), f"T{n}"]]}) + "\n" for n in range(types)
    )


def strokes(labels, side):
    """Stripes of distinct colours on white paper."""
    inks = [[40 + 50 * (n // 4**place % 4) for place in range(3)] for n in range(64)] + [[255, 0, 0]]
    picture = np.full((side, side, 3), 255, dtype=np.uint8)
    for n in range(labels):
        picture[n * side // labels :][: side // labels // 3] = inks[n]
    return picture


def photograph(side):
    return np.asarray(Image.fromarray(rng.integers(256, size=(12, 12, 3), dtype=np.uint8)).resize((side, side)))


def saved(content, path):
    if isinstance(content, str):
        path.write_text(content, "utf-8")
        return path
    Image.fromarray(content).save(path := path.with_suffix(".png"))
    return path


def at_the_limits(data, scratch):
    for task, (kind, _, small) in corpora(data).items():
        kind(epochs=1).fit(small).save(scratch / task)
    tasks.Pipeline(epochs=1).fit(corpora(data)["parser"][2]).save(scratch / "pipeline")
    source, target = (data / f"parallel-ud/en-fr/dev.{side}.conllu.gz" for side in ("source", "target"))
    tasks.BilingualParser(epochs=1).fit(source, target_text=target).save(scratch / "bilingual")
    given, out = scratch / "in", scratch / "out.png"

    def predict(task, content, *flags):
        return ["predict", scratch / task, saved(content, given), *flags]

    def train(task, content, *flags):
        return ["train", task, saved(content, given), "-o", scratch / "model", "--epochs", 1, *flags]

    def segment(labels, side):
        return ["segment", saved(photograph(side), given), saved(strokes(labels, side), scratch / "strokes"), out]

    cases = [
        ("Words to tag", 50_000, lambda n: predict("tagger", "dog NN\n" * n)),
        ("Answers of `--n-best`", 1_000, lambda n: predict("tagger", "dog NN\n" * 50, "--n-best", n)),
        (
            "Tags, in training",
            2_000,
            lambda n: train("tagger", "".join(f"w{t} T{t}\n" + "\n" * (t % 10 == 9) for t in range(n))),
        ),
        (
            "Words of an HMM of 2,000 states",
            15_000,
            lambda n: train("hmm", "".join(f"w{t}\n\n" for t in range(n)), "--states", 2_000),
        ),
        ("Types of entities, in training", 499, lambda n: train("entities", entities(n))),
        ("Tokens in a query", 2_000, lambda n: predict("intent", "play " * n)),
        ("Words for the parser", 1_000, lambda n: predict("parser", conllu(n))),
        ("Words for the pipeline", 1_000, lambda n: predict("pipeline", conllu(n))),
        ("Words for the bilingual parser", 1_000, lambda n: predict("bilingual", conllu(n), "--target-text", given)),
        ("Words to align", 1_000, lambda n: predict("aligner", f"{'the ' * n}||| {'el ' * n}")),
        ("Words for the constituency parser", 500, lambda n: predict("constituency", tree(n))),
        ("Words for the joint model", 500, lambda n: predict("joint", f"{tree(n)}\t{tree(n)}")),
        ("States of a UAI file", 10_000_000, lambda n: ["infer", saved(f"MARKOV 1 {n} 0", given), "--task", "PR"]),
        ("Side of an image to denoise", 3_000, lambda n: ["denoise", saved(rng.random((n, n)) < 0.1, given), out]),
        ("Side of an image to segment in 4", 3_000, lambda n: segment(4, n)),
        ("Labels to segment, with a side of 790", 64, lambda n: segment(n, 790)),
    ]
    rows = []
    for name, most, command in cases:
        run = harness.plait(*command(most), **CAPS)
        # A pair that is too long gets an empty line and a warning.
        refusal = harness.plait(*command(most + 1), **CAPS, status_wanted=int(name != "Words to align"))
        assert any(each in refusal.errors for each in ("limit", f"to {most:,}")), refusal.errors
        rows.append([name, f"{most:,}", run.seconds, round(run.megabytes), refusal.seconds])
    table("At the limits", ["", "Size", "Seconds", "Peak (MB)", "Refusing one more (s)"], rows)


def ten_times(data, scratch):
    def repeated(path, times):
        return saved(
            "".join(line + "\n" for line in read_lines(data / path)) * times, scratch / path.split("/")[-1][:-3]
        )

    def rows_of(count, columns):
        walk = rng.normal(size=(count, columns)) + 3 * (np.arange(count)[:, None] // 50 % 2)
        np.savetxt(scratch / "rows.csv", walk, fmt="%.4f", delimiter=",")
        return scratch / "rows.csv"

    def pairs(times, part="dev"):
        source, target = (
            repeated(f"parallel-ud/en-fr/{part}.{side}.conllu.gz", times) for side in ("source", "target")
        )
        return [source, "--target-text", target]

    def measurements(task, count, columns):
        return lambda n: ["train", task, rows_of(count * n, columns), "--epochs", 10, "-o", model]

    model, out = scratch / "model", scratch / "out"
    works = {
        "Training a pipeline on Szeged": lambda n: [
            "train",
            "pipeline",
            repeated("ud-hu-szeged/hu_szeged-ud-train.conllu.gz", n),
            "-o",
            model,
        ],
        "Training a bilingual parser on 100 pairs": lambda n: ["train", "bilingual", *pairs(n), "-o", model],
        "Parsing 700 pairs": lambda n: ["predict", model, *pairs(n, "train"), "-o", out],
        "Projecting tags through 700 pairs": lambda n: [
            "project",
            *pairs(n, "train")[::2],
            "--links",
            repeated("parallel-ud/en-fr/train.links.gz", n),
            "-o",
            out,
        ],
        "A mixture, on 100,000 rows": measurements("mixture", 100_000, 8),
        "A Gaussian HMM, on 100,000 rows": measurements("gaussian-hmm", 100_000, 4),
        "A linear system, on 10,000 rows": measurements("linear-system", 10_000, 2),
        "A switching system, on 2,000 rows": measurements("switching-system", 2_000, 2),
    }
    rows = []
    for name, command in works.items():
        # The first run may compile.
        runs = [harness.plait(*command(times), **CAPS) for times in (1, 1, 10)][1:]
        rows.append([name, *(each.seconds for each in runs), *(round(each.megabytes) for each in runs)])
    table("Ten times the data", ["", "Seconds", "At ten times", "Peak (MB)", "At ten times"], rows)


if __name__ == "__main__":
    harness.main(at_the_limits, ten_times)
