"""A parser trained on EWT teaches those of French, Chinese and Russian. Gold tags, and the test split."""

import harness  # isort: skip
import numpy as np
from harness import best_times, resampled, table, with_interval

import plait
from plait.data.files import read_lines
from plait.data.parallel.links import links_in

LANGUAGES = ("fr", "zh", "ru")
EWT = "ud-en-ewt/en_ewt-ud-train.conllu.gz"


def copy_of(source, path, trees=slice(None), blank=lambda sentence: {}):
    """With only these sentences' trees."""
    sentences = plait.read(source, "conllu")
    kept = range(len(sentences))[trees]
    for number, sentence in enumerate(sentences):
        hidden = ("deps",) if number in kept else ("deps", "head", "deprel")
        sentence.columns |= dict.fromkeys(hidden, ["_"] * len(sentence)) | blank(sentence)
    plait.write(sentences, path, "conllu")
    return path


def only_tags(sentence):
    return {"form": sentence.column("upos")} | dict.fromkeys(("lemma", "xpos", "feats"), ["_"] * len(sentence))


def attached(gold, predicted):
    """(sentences, 2): right heads, and words."""
    pairs = ([np.array(side.heads) for side in both] for both in zip(plait.read(gold), plait.read(predicted)))
    return np.array([[(right == found).sum(), len(right)] for right, found in pairs])


def linked(gold, predicted):
    """(pairs, 2), whose ratio is F1."""
    pairs = ([set(links_in(each).links) for each in both] for both in zip(*map(read_lines, (gold, predicted))))
    return np.array([[2 * len(right & found), len(right) + len(found)] for right, found in pairs])


def draws(counts):
    totals = resampled(len(counts)) @ counts
    return 100 * totals[:, 0] / totals[:, 1]


class Language:
    def __init__(self, data, name, scratch):
        self.file, self.scratch = lambda part: data / f"parallel-ud/en-{name}/{part}.gz", scratch
        self.gold = self.file("test.target.conllu")
        self.test = [
            copy_of(self.file(f"test.{side}.conllu"), scratch / side, slice(0)) for side in ("source", "target")
        ]

    def train(self, count, *flags):
        """The pairs after the first `count` have only their words and tags."""
        source, target = (
            copy_of(self.file(f"train.{side}.conllu"), self.scratch / f"train.{side}", slice(count))
            for side in ("source", "target")
        )
        lines = (line * (number < count) + "\n" for number, line in enumerate(read_lines(self.file("train.links"))))
        (self.scratch / "links").write_text("".join(lines))
        flags += ("--links", self.scratch / "links") * bool(count) + ("--source-parser", self.scratch / "english")
        return harness.plait(
            "train", "bilingual", source, "--target-text", target, "-o", self.scratch / "model", *flags
        )

    def predict(self):
        source, target, out, links = *self.test, self.scratch / "out", self.scratch / "out.links"
        harness.plait(
            "predict", self.scratch / "model", source, "--target-text", target, "--links-out", links, "-o", out
        )
        return draws(attached(self.gold, out)), draws(linked(self.file("test.links"), links))

    def parse(self, model, source=None):
        harness.plait("predict", model, source or self.test[1], "-o", self.scratch / "out")
        return draws(attached(self.gold, self.scratch / "out"))

    def exported(self):
        harness.plait("export", self.scratch / "model", "-o", self.scratch / "parser")
        return self.parse(self.scratch / "parser")


def with_mean(by_language):
    return {**by_language, "Mean": np.mean(list(by_language.values()), axis=0)}.items()


def teaching(data, scratch):
    fields = [flag for field in ("UPOS", "XPOS", "FEATS") for flag in ("--input", field)]
    harness.plait("train", "parser", data / EWT, *fields, "-o", scratch / "english")
    harness.plait(
        "train", "parser", copy_of(data / EWT, scratch / "tags", blank=only_tags), "-o", scratch / "delexicalised"
    )
    scores, costs = {100: {}, 700: {}, 0: {}}, []
    for name in LANGUAGES:
        language = Language(data, name, scratch)
        for count in (100, 700):
            language.train(count, "--inference", "independent")
            alone, run = language.predict(), language.train(count)
            plait.write(plait.read(scratch / "train.target")[:count], scratch / "few", "conllu")
            harness.plait("train", "parser", scratch / "few", "-o", scratch / "plain")
            scores[count][name] = [language.parse(scratch / "plain"), *alone, *language.predict()]
            model, (source, target) = plait.load(scratch / "model"), language.test
            [spent] = best_times(lambda: model.predict(source, target), rounds=2)  # noqa: B023
            pairs = len(plait.read(target))
            costs.append([name, count, round(run.seconds), round(run.megabytes), round(pairs / spent)])
        language.train(0)
        bare = copy_of(language.test[1], scratch / "bare", blank=only_tags)
        scores[0][name] = [language.parse(scratch / "delexicalised", bare), language.exported()]
    for count in (100, 700):
        rows = [
            [name, plain[0], alone[0], joint[0], *map(with_interval, (joint - plain, joint - alone)), *links]
            for name, (plain, alone, links_alone, joint, links_joint) in with_mean(scores[count])
            for links in [(links_alone[0], links_joint[0], with_interval(links_joint - links_alone))]
        ]
        header = ["", "Parser", "Independent", "Joint", "Over the parser", "Over independent"]
        table(f"With {count} target trees", [*header, "Links, independent", "Links, joint", "Gain in links"], rows)
    rows = [[name, base[0], own[0], with_interval(own - base)] for name, (base, own) in with_mean(scores[0])]
    table("With no target trees", ["", "Delexicalised", "Exported", "Gain"], rows)
    table("The bilingual parser's cost", ["", "Trees", "Training (s)", "Peak (MB)", "Pairs a second"], costs)


def calibration(data, scratch):
    harness.plait("train", "parser", data / EWT, "--input", "UPOS", "-o", scratch / "english")
    rows = []
    for name in LANGUAGES:
        language = Language(data, name, scratch)
        gold = [language.file(f"test.{part}") for part in ("source.conllu", "target.conllu", "links")]
        for count in (0, 100):
            language.train(count)
            report = plait.load(scratch / "model").evaluate(*gold)
            rows.append([name, count, report["calibration_error"], report["links"]["calibration_error"]])
    table("Calibration error, in percent", ["", "Pairs with trees and links", "Arcs", "Links"], rows)


if __name__ == "__main__":
    harness.main(teaching, calibration)
