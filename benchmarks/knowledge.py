"""The label model on a crowd and on rules, and models that learn from it. No gold is seen before scoring."""

import harness  # isort: skip
import json
from collections import Counter, defaultdict

from few_examples import records
from harness import evaluate, plait, table
from scipy.stats import spearmanr

CORPORA = [("crowd-ner", "all"), ("rules-bc5cdr", "test"), ("rules-laptop", "test")]


def spans(rows):
    return [(row["id"], span["start"], span["end"], span["type"]) for row in rows for span in row["entities"]]


def f1(found, gold):
    return 200 * len(set(found) & gold) / (len(set(found)) + len(gold))


def rank_correlation(sources, annotations, gold):
    by_source = defaultdict(list)
    for row in annotations:
        by_source[row["annotator"]] += [span in gold for span in spans([row])]
    pairs = [(sources[name]["precision"], sum(right) / len(right)) for name, right in by_source.items() if right]
    return float(spearmanr(pairs).statistic)


def combining(data, scratch):
    rows, out = [], scratch / "out.jsonl.gz"
    for corpus, part in CORPORA:
        source, gold_file = (data / corpus / f"{part}-{name}.jsonl.gz" for name in ("annotations", "gold"))
        sources = json.loads(plait("combine", source, "-o", out, "--json").output)["sources"]
        annotations, gold = records(source), set(spans(records(gold_file)))
        seen, votes = Counter(row["id"] for row in annotations), Counter(spans(annotations))
        majority = [span for span, count in votes.items() if 2 * count >= seen[span[0]]]
        ours, union = f1(spans(records(out)), gold), f1(votes, gold)
        if part == "all":
            more = [f"{rank_correlation(sources, annotations, gold):.3f}", ""]
        else:
            plait("train", "entities", data / corpus / "train-annotations.jsonl.gz", "-o", scratch / "model")
            more = ["", evaluate(scratch / "model", gold_file)["f1"]]
        rows.append([corpus, ours, f1(majority, gold), union, *more])
    table("Rules and several annotators", ["Corpus", "Combined", "Vote", "Union", "Ranks", "Trained"], rows)


def growth(data, scratch):
    """The copies of a source each lose another tenth of its spans."""
    given = records(data / "rules-bc5cdr/train-annotations.jsonl.gz")

    def thinned(row, copy):
        return [span for span in row["entities"] if (row["id"] + span["start"]) % 10 != copy]

    inputs = {
        "500 texts, 9 rules": given,
        "Ten times the texts": [row | {"id": f"{copy}-{row['id']}"} for copy in range(10) for row in given],
        "Ten times the rules": [
            row | {"annotator": f"{row['annotator']} {copy}", "entities": thinned(row, copy)}
            for copy in range(10)
            for row in given
        ],
    }
    rows = []
    for name, annotations in inputs.items():
        (scratch / "in.jsonl").write_text("".join(json.dumps(row) + "\n" for row in annotations), "utf-8")
        run = plait("combine", scratch / "in.jsonl", "-o", scratch / "out.jsonl", "--threads", 1)
        rows.append([name, run.seconds, round(run.megabytes)])
    table("The cost of combining", ["rules-bc5cdr", "Seconds", "Memory (MB)"], rows)


if __name__ == "__main__":
    harness.main(combining, growth)
