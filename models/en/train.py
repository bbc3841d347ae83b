"""Train the English model on UD English-EWT's training and dev files, and shrink it.

The same treebank, release and kind of processor give the same file, on any number of threads.
"""

import argparse
import os
from pathlib import Path

# A matrix product may round differently when it is shared among threads.
os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

from plait.data.treebanks.conllu import read_treebank
from plait.features.weights import round_off
from plait.tasks import Pipeline


def shrink(model):
    """To under half the size. A model of the training file alone loses about 0.1 LAS on the dev file."""
    proposer, segmenter = (scorer.views["words"] for scorer in (model.tagger.proposer, model.segmenter.scorer))
    indexed = {proposer: 0.09, model.sparse.labeller: 0.2, segmenter: 0.12}
    for scorer, least in indexed.items():
        scorer.index = scorer.index.pruned(*scorer.weights, least=least)
    hashed = (
        model.sparse.arcs,
        model.sparse.pruner,
        model.tagger.chain,
        model.lemmatizer.scorer,
        model.multiwords.scorer,
    )
    for scorer in (*indexed, *hashed):
        [table] = scorer.weights
        round_off(table, 1 / 128)
        # More training then holds all of these weights alike, and not each by how much data it has seen.
        table.squared_gradients = None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("treebank", type=Path, help="the folder of en_ewt-ud-train.conllu and en_ewt-ud-dev.conllu")
    parser.add_argument("-o", "--output", type=Path, default=Path(__file__).parent / "plait_model_en/model.plait")
    arguments, sentences = parser.parse_args(), []
    for name in ("en_ewt-ud-train.conllu", "en_ewt-ud-dev.conllu"):
        if not (paths := [path for end in ("", ".gz") if (path := arguments.treebank / f"{name}{end}").is_file()]):
            parser.error(f"{arguments.treebank} has no {name}")
        sentences += read_treebank(paths[0])
    shrink(model := Pipeline().fit(sentences))
    model.save(arguments.output)


if __name__ == "__main__":
    main()
