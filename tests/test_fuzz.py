"""Damaged files get a result or a one-line refusal, and never a traceback. FUZZ_ROUNDS sets how many are tried."""

import copy
import io
import json
import os
import random
import re
from pathlib import Path

import numpy as np
import pytest
from corpora import FIXTURES, saved_model
from PIL import Image

from plait.store import model_file

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", 12))
PIECES = [
    *map(str.encode, '\n\t \r\0()_#-?/"{0²٣\u2028'),
    *map(str.encode, ["\n\n", "|||", "-1", "99", "9" * 30, "1e999", "nan", "\x1b[2J", "\\ud800", "[]"]),
    *map(str.encode, ["\ufeff", "\xa0", "\r\r\n", "-DOCSTART-", "<s snum=1>", "word tag\n"]),
    b"\xff",
]
VALUES = [None, True, -1, 0, 1, 2, 10**30, 0.5, float("nan"), "", "?", "\ud800", [], [[]], [0], ["?"], {}, {"?": 1}]
UAI = b"MARKOV\n3\n2 2 3\n2\n1 0\n2 1 2\n2\n0.4 0.6\n6\n1 2 3 4 0 6\n"
SPAN = {"value": {"start": 3, "end": 7, "text": "Oslo", "labels": ["LOC"]}, "to_name": "text"}
TASKS = json.dumps([{"data": {"text": "to Oslo"}, "annotations": [{"result": [SPAN]}]}], indent=1).encode()
RASA = b'nlu:\n- intent: go\n  examples: |\n    - to [Oslo](city)\n    - to [Lima]{"entity": "city"}\n'


def png(strokes=False):
    pixels = np.eye(6) * 200 + np.arange(6) if not strokes else np.tile([100, 0, 0, 0, 0, 250], (6, 1))
    Image.fromarray(pixels.astype(np.uint8)).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


# The sample to damage, and a command in which {} is the damaged file.
READERS = [
    *(
        (sample, command)
        for task, sample in [
            ("tagger", "columns.txt"),
            ("hmm", "columns.txt"),
            ("intent", "queries.jsonl"),
            ("parser", "trees.conllu"),
            ("aligner", "bitext.tsv"),
            ("constituency", "trees.ptb"),
        ]
        for command in (f"train {task} {{}} -o out --epochs 1", f"evaluate {task}-1 {{}}", f"predict {task}-1 {{}}")
    ),
    ("treebank.conllu", "train pipeline {} -o out --epochs 1"),
    ("treebank.conllu", "evaluate pipeline-2 {}"),
    ("treebank.conllu", "predict pipeline-2 {}"),
    ("story.txt", "predict pipeline-2 {} --offsets"),
    ("news.jsonl", "train entities {} -o out --epochs 1"),
    ("news.jsonl", "evaluate entities-2 {} --errors"),
    ("news.jsonl", "predict nested-2 {} --html"),
    ("news.jsonl", "rank entities-2 {}"),
    ("columns.txt", "evaluate entities-2 {}"),
    (TASKS, "evaluate entities-2 {}"),
    (b"T1\tLOC 3 7\tOslo\nT2\tX 0 2;3 7\tto Oslo\nR1\tIn Arg1:T1 Arg2:T2\n", "evaluate entities-2 {}.ann"),
    (RASA, "evaluate intent-2 {}.yml"),
    ("vectors.txt", "train tagger columns.txt -o out --epochs 1 --vectors {}"),
    ("names.txt", "train tagger columns.txt -o out --epochs 1 --gazetteer {}"),
    *(
        (each, f"score {each} {{}}")
        for each in ("news.jsonl", "queries.jsonl", "columns.txt", "trees.conllu", "trees.ptb", "bitext.tsv")
    ),
    ("trees.conllu", "train tagger {} -o out --epochs 1"),
    ("trees.conllu", "predict parser-1 {} --keep"),
    ("trees.conllu", "draw parser-1 {}"),
    ("columns.txt", "predict tagger-1 {} --keep --html"),
    ("queries.jsonl", "predict intent-1 {} --keep"),
    ("queries.txt", "explain intent-1 {}"),
    ("parallel.tsv", "evaluate joint-1 {}"),
    ("parallel.tsv", "predict joint-1 {}"),
    ("bitext.tsv", "align {}"),
    (b"the/DET dog/NOUN sees/VERB\n", "predict constituency-1 {}"),
    (b"1 1 1 S\n2 2 1 P\n", "evaluate aligner-1 bitext.tsv --links {}"),
    ("translated.conllu", "evaluate bilingual-2 trees.conllu --target-text {}"),
    ("trees.conllu", "predict bilingual-2 {} --target-text translated.conllu --links-out links"),
    ("table.csv", "train gaussian-hmm {} --series run -o out --epochs 2"),
    ("table.csv", "train linear-system {} --series run -o out --epochs 2"),
    ("table.csv", "predict mixture-2 {}"),
    ("table.csv", "draw switching-system-2 {}"),
    ("bitext.tsv", "lexicon aligner-1 {}"),
    ("columns.txt", "project {} queries.txt"),
    ("translated.conllu", "project trees.conllu {}.conllu --probabilities"),
    (b"0.5000\t0-0:0.9 1-1\n\n0-1:1.0000\n", "project columns.txt queries.txt --links {}"),
    (b"2 0 2\n", "infer model.uai --task MMAP --query {}"),
    (png(strokes=True), "segment plain.png {} out.png"),
    (UAI, "infer {} --task MAP"),
    (b"1 2 0\n", "infer model.uai --evidence {}"),
    (png(), "denoise {} out.png"),
]


def damaged_bytes(data, rng):
    pieces = re.split(rb"([\s()\"\[\],:-])", data)
    for _ in range(rng.choice([1, 1, 2, 5])):
        at, other = rng.randrange(len(pieces)), rng.choice(PIECES)
        pieces[at] = rng.choice([b"", other, other + pieces[at], rng.choice(pieces), pieces[at][1:]])
    return b"".join(pieces[: rng.randrange(len(pieces))] if rng.random() < 0.1 else pieces)


def damaged_json(value, rng):
    if not isinstance(value, dict | list) or not value or rng.random() < 0.1:
        return rng.choice([*VALUES, *[value[:-1], value + value] * 3] if isinstance(value, str | list) else VALUES)
    value, key = copy.copy(value), rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    value[key] = damaged_json(value[key], rng)
    if rng.random() < 0.05:
        del value[key]
    return value


def damaged_array(array, rng):
    extreme = rng.choice([np.nan, np.inf, -1, 3e38, -3e38] if array.dtype.kind == "f" else [0, 1])
    return rng.choice([array[:0], array[1:], array[::-1], array[None], np.full_like(array, extreme)]).copy()


def ends_cleanly(command, *arguments):
    try:
        command(*arguments, fails=None)
    except Exception as error:
        error.add_note(f"plait {' '.join(map(str, arguments))}, in {Path.cwd()}")
        raise
    return "\x1b" not in command.errors


@pytest.mark.parametrize(("sample", "line"), READERS, ids=[line for _, line in READERS])
def test_a_damaged_input(sample, line, command, tmp_path):
    rng, data = random.Random(line), sample if isinstance(sample, bytes) else (FIXTURES / sample).read_bytes()
    for name in re.findall(r"\w[\w-]*-\d", line):
        saved_model(name, tmp_path)
    for name in re.findall(r" (\w+\.\w+)", line):
        if (FIXTURES / name).exists():
            Path(name).write_bytes((FIXTURES / name).read_bytes())
    Path("model.uai").write_bytes(UAI)
    Path("plain.png").write_bytes(png())
    Path("damaged.txt").write_text("to Oslo")
    damaged = Path(re.search(r"\{}\S*", line)[0].format("damaged"))
    damaged.write_bytes(data)
    command(*line.format("damaged").split())
    for _ in range(ROUNDS):
        damaged.write_bytes(damaged_bytes(data, rng))
        assert ends_cleanly(command, *line.format("damaged").split())


# The same code loads these as loads some other.
ALIKE = ("product", "bilstm-tagger", "encoder-aligner", "encoder-2", "encoder-pipeline", "typed", "first-order")
MODELS = ["tagger-1", "intent-1", "tagger-3", *sorted(path.stem for path in FIXTURES.glob("*-2.json"))]


@pytest.mark.parametrize("name", [each for each in MODELS if not each.startswith(ALIKE)])
def test_a_damaged_model(name, command, tmp_path):
    rng, saved = random.Random(name), model_file.read(saved_model(name, tmp_path))
    source = FIXTURES / json.loads((FIXTURES / f"{name}.json").read_text("utf-8"))["input"]
    for _ in range(2 * ROUNDS):
        key = rng.choice(sorted(saved.arrays))
        if rng.random() < 0.7:
            damaged = saved._replace(settings=damaged_json(saved.settings, rng))
        else:
            damaged = saved._replace(arrays={**saved.arrays, key: damaged_array(saved.arrays[key], rng)})
        model_file.write("damaged", damaged)
        assert ends_cleanly(command, "predict", "damaged", source)
        assert ends_cleanly(command, "inspect", "damaged")
