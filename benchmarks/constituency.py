"""The constituency parser and the joint model, with default settings and gold tags."""

import harness  # isort: skip
from dataclasses import replace

import numpy as np
from harness import best_times, evaluate, resampled, table, with_interval
from peers import pcfg

import plait
from plait.data.files import read_lines
from plait.data.formats import read
from plait.data.options import ReadOptions
from plait.metrics.trees import BracketMetric
from plait.tasks.constituency.labels import gold_labels

MODES = ("independent", "mean-field")
MULTILINGUAL = "google-bert/bert-base-multilingual-cased"


def parsing(data, scratch):
    rows = []
    for corpus, extension in [("craft-treebank", "tree"), ("gum-const", "ptb")]:
        train, test = (data / f"{corpus}/{part}.{extension}.gz" for part in ("train", "test"))
        run = harness.plait("train", "constituency", train, "-o", scratch / "model")
        report, model = evaluate(scratch / "model", test), plait.load(scratch / "model")
        (spent,) = best_times(lambda model=model, test=test: model.predict_file(test, scratch / "out"), rounds=1)
        baseline, scorer = pcfg.train(doc.tree for doc in plait.read(train, "trees")), BracketMetric()
        for doc in plait.read(test, "trees"):
            scorer.add(doc, doc.replace(tree=baseline(doc.tree)))
        scores = [*(report[key] for key in ("precision", "recall", "f1")), scorer.report()["f1"]]
        rows.append([corpus, *scores, round(run.seconds), round(run.megabytes), f"{report['words'] / spent:,.0f}"])
    header = ["", "Precision", "Recall", "F1", "PCFG's F1", "Training (s)", "Peak (MB)", "Words a second"]
    table("Constituency parsing", header, rows)


def tallies(gold, predicted):
    """(pairs, 3, 4): for each tree and the links, what is right and its total for precision, then for recall."""
    counts = []
    for right, guess in zip(*(read(each, ReadOptions("tree pairs")) for each in (gold, predicted))):
        counts.append([])
        for side in (0, 1):
            scorer = BracketMetric()
            scorer.add(right.sides[side], guess.sides[side])
            counts[-1].append([scorer.report()[key] for key in ("correct", "predicted", "correct", "gold")])
        links, sure, possible = guess.sure, right.sure, set(right.links)
        counts[-1].append([len(links & possible), len(links), len(links & sure), len(sure)])
    return np.array(counts)


def f1(counts):
    """Of parsing, as the mean of the two sides, and of the links."""
    total = counts.sum(axis=0)
    scores = 200 / (total[:, 1] / total[:, 0] + total[:, 3] / total[:, 2])
    return np.array([scores[:2].mean(), scores[2]])


def splits(data, pair, scratch):
    folder = data / "parallel-trees" / pair
    if (folder / "train.tsv.gz").exists():
        yield folder / "train.tsv.gz", folder / "test.tsv.gz"
        return
    rows = list(read_lines(folder / "all.tsv.gz"))
    for fold in range(5):
        for name, held_out in [("train", False), ("test", True)]:
            chosen = [f"{row}\n" for number, row in enumerate(rows) if (number % 5 == fold) == held_out]
            (scratch / name).write_text("".join(chosen), "utf-8")
        yield scratch / "train", scratch / "test"


def joint(data, scratch):
    rows, costs, rng = [], [], np.random.default_rng(0)
    for pair in ("en-zh", "en-fr", "en-nl"):
        counts = {mode: [] for mode in MODES}
        for train, test in splits(data, pair, scratch):
            for mode in MODES:
                run = harness.plait("train", "joint", train, "-o", scratch / "model", "--inference", mode)
                decoding = harness.plait("predict", scratch / "model", test, "-o", scratch / "out")
                counts[mode].append(tallies(test, scratch / "out"))
        speed = len(counts[mode][-1]) / decoding.seconds
        costs.append([pair, round(run.seconds), round(run.megabytes), f"{speed:.1f}"])
        alone, together = (np.concatenate(counts[mode]) for mode in MODES)
        gains = [f1(together[draw]) - f1(alone[draw]) for draw in rng.integers(len(alone), size=(2000, len(alone)))]
        for name, a, b, (low, high) in zip(
            ("parsing", "links"), f1(alone), f1(together), np.percentile(gains, [2.5, 97.5], axis=0).T
        ):
            rows.append([pair, name, a, b, f"{b - a:+.2f} ({low:+.2f} to {high:+.2f})"])
    table("Joint against independent: F1", ["", "", "Independent", "Joint", "Gain (95% paired bootstrap)"], rows)
    table("The joint model's cost", ["", "Training (s)", "Peak (MB)", "Pairs a second, with start-up"], costs)


class Staged(plait.tasks.JointModel):
    """It trains its parts once for several joint stages. With `has_gold`, it is told the source tree and the links."""

    has_gold, trained = False, None

    def initialize(self, docs):
        self.trained = self.trained or (super().initialize(docs), *self.parsers, self.aligner)
        encoded, self.source_parser, self.target_parser, self.aligner = self.trained
        return self.told(docs, encoded)

    def encode(self, docs, options):
        encoded = super().encode(docs, options)
        return self.told([self.golds[tuple(pair.source.forms)] for pair in encoded.docs], encoded)

    def told(self, pairs, encoded):
        return (
            replace(encoded, opinions=list(map(self.with_gold, pairs, encoded.opinions))) if self.has_gold else encoded
        )

    def with_gold(self, pair, opinions):
        source, _, links = opinions
        labels = gold_labels([self.source_parser.labels.spans(pair.source.tree)], len(source))[0, ..., None]
        known = np.full(links.shape, 1e-3)
        for link in pair.sure:
            known[link] = 0.99
        right = labels == np.arange(source.shape[2])
        return opinions._replace(source=np.where(right, 5.0 * (labels > 0), -5.0).astype(source.dtype), links=known)


def stronger_parts(data, scratch):
    """GUM's labels are those of en-nl alone: the other two have brackets that were made from dependencies."""
    english = plait.tasks.ConstituencyParser().fit(data / "gum-const/train.ptb.gz")
    hansards = zip(*(read_lines(data / f"hansards/test447_train25000.{side}.gz") for side in "ef"))
    rows, more = [], {"en-zh": {}, "en-fr": {"text": list(hansards)[:2_000]}, "en-nl": {"source_parser": english}}
    for pair, parts in more.items():
        counts = {("independent", False): [], ("mean-field", False): [], ("mean-field", True): []}
        for train, test in splits(data, pair, scratch):
            model = Staged()
            model.golds = {tuple(each.source.forms): each for each in read(test, ReadOptions("tree pairs"))}
            for (model.inference, model.has_gold), own in counts.items():
                model.fit(train, encoder=MULTILINGUAL, **parts).predict_file(test, scratch / "out")
                own.append(tallies(test, scratch / "out"))
        every = (np.concatenate(each) for each in counts.values())
        totals = (np.tensordot(resampled(len(each)), each, 1) for each in every)
        alone, joint, ceiling = (200 / (each[..., 1] / each[..., 0] + each[..., 3] / each[..., 2]) for each in totals)
        for at, name in enumerate(("source", "target", "links")):
            gains = [with_interval(each[:, at] - alone[:, at]) for each in (joint, ceiling)]
            rows.append([pair, name, alone[0, at], gains[0], gains[1] if name == "target" else ""])
    table("The joint model with stronger parts: F1", ["", "", "Independent", "Gain", "Ceiling of the gain"], rows)


if __name__ == "__main__":
    harness.main(parsing, joint, stronger_parts)
