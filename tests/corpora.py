"""Small corpora from a toy grammar, so that the right answers are known and learnable."""

import gzip
import json
import re
from pathlib import Path

import numpy as np

from plait.data.formats import read
from plait.data.options import ReadOptions

FIXTURES = Path(__file__).parent / "fixtures"
WORDS = {
    "DET": ["the", "a", "every"],
    "ADJ": ["small", "grün", "quiet"],
    "NOUN": ["dog", "cat", "bird", "#tag", "_", "#", "河"],
    "VERB": ["sees", "follows", "likes"],
}


def clauses(count, seed=0):
    """Sentences of [word, part of speech, IOB2 chunk] rows: a noun phrase, a verb, a noun phrase, a stop."""
    rng = np.random.default_rng(seed)

    def phrase(label, tags):
        return [[str(rng.choice(WORDS[tag])), tag, f"{'I' if i else 'B'}-{label}"] for i, tag in enumerate(tags)]

    def nouns():
        return phrase("NP", ["DET"] * rng.integers(2) + ["ADJ"] * rng.integers(3) + ["NOUN"])

    return [nouns() + phrase("VP", ["VERB"]) + nouns() + [[".", "PUNCT", "O"]] for _ in range(count)]


PEOPLE = ["Ada Lovelace", "Grace Hopper", "José Núñez", "Emmy Noether", "Tu Youyou", "Alan", "Karen Spärck Jones"]
CITIES = ["Oslo", "Lima", "St. Louis", "New York", "Köln", "Accra", "San José", "Pune"]


def news(count, seed=0, nested=False):
    """Records with offsets. If `nested`, the city in the name of a bank is an entity too."""
    rng, records = np.random.default_rng(seed), []
    frames = ["{PER} flew to {LOC} today.", "We met {PER}, who works at {ORG}.", "It rains in {LOC}!", "Nobody came."]
    for _ in range(count):
        text, entities, city = "", [], str(rng.choice(CITIES))
        names = {"PER": str(rng.choice(PEOPLE)), "LOC": city, "ORG": f"Bank of {city}"}
        for piece in re.split("[{}]", frames[rng.integers(len(frames))]):
            start, text = len(text), text + names.get(piece, piece)
            entities += [[start, len(text), piece]] * (piece in names)
            entities += [[start + 8, len(text), "LOC"]] * (nested and piece == "ORG")
        records.append({"text": text, "entities": entities})
    return records


def json_lines(records):
    return "".join(json.dumps(each, ensure_ascii=False) + "\n" for each in records)


def vectors(*groups):
    """In GloVe's form. The words of a group share a vector."""
    rows = np.eye(len(groups), dtype=int)
    return "".join(f"{word} {' '.join(map(str, row))}\n" for group, row in zip(groups, rows) for word in group)


def hidden(sentences, share, seed=0):
    """With a share of the labels as "?"."""
    rng = np.random.default_rng(seed)
    return [
        [[row[0], *("?" if rng.random() < share else tag for tag in row[1:])] for row in rows] for rows in sentences
    ]


def columns(sentences, keep=slice(None), separator=" "):
    return "".join("".join(separator.join(row[keep]) + "\n" for row in rows) + "\n" for rows in sentences)


def conllu(sentences):
    """Modifiers hang from the next noun, and everything else from the verb."""
    lines = []
    for number, rows in enumerate(sentences):
        tags = [row[1] for row in rows]
        verb = tags.index("VERB") + 1
        lines.append(f"# sent_id = {number}")
        for i, (word, tag, _) in enumerate(rows, 1):
            head = tags.index("NOUN", i) + 1 if tag in ("DET", "ADJ") else 0 if tag == "VERB" else verb
            noun = "nsubj" if i < verb else "obj"
            relation = {"DET": "det", "ADJ": "amod:attr", "VERB": "root", "PUNCT": "punct", "NOUN": noun}[tag]
            lines.append(f"{i}\t{word}\t_\t{tag}\t_\t_\t{head}\t{relation}\t_\t_")
        lines.append("")
    return "\n".join(lines) + "\n"


def treebank(count, seed=0):
    """Full CoNLL-U. "du" is "de le", "n't" joins a verb, and "fish" is a noun or a verb by what stands around it."""
    rng, lines = np.random.default_rng(seed), []

    def nouns():
        noun, is_plural = str(rng.choice(["dog", "cat", "fish", "bird", "café"])), rng.random() < 0.5
        return [noun + "s" * is_plural, noun, "NOUN", "Number=Plur" if is_plural else "Number=Sing"]

    for number in range(count):
        verb, negated = str(rng.choice(["walk", "fish", "jump", "look", "talk"])), rng.random() < 0.3
        at, stop = 3 + negated, str(rng.choice([".", "?"]))
        rows = [
            ["The", "the", "DET", "_", 2, "det"],
            [*nouns(), 3, "nsubj"],
            [f"{verb}ed", verb, "VERB", "Tense=Past", 0, "root"],
        ]
        rows += [["n't", "not", "PART", "_", 3, "advmod"]] * negated
        rows += [
            ["de", "de", "ADP", "_", at + 3, "case"],
            ["le", "le", "DET", "_", at + 3, "det"],
            [*nouns(), 3, "obl"],
        ]
        rows += [[stop, stop, "PUNCT", "_", 3, "punct"]]
        ranges = {at + 1: "du"} | ({3: f"{verb}edn't"} if negated else {})
        lines += [f"# sent_id = {number}"] + ["# newpar"] * (number % 5 == 0)
        for i, (form, lemma, upos, feats, head, relation) in enumerate(rows, 1):
            lines += [f"{i}-{i + 1}\t{ranges[i]}" + "\t_" * 8] if i in ranges else []
            misc = "SpaceAfter=No" if i == len(rows) - 1 else "_"
            lines.append(f"{i}\t{form}\t{lemma}\t{upos}\t{upos[0]}\t{feats}\t{head}\t{relation}\t_\t{misc}")
        lines.append("")
    return "\n".join(lines) + "\n"


def write(name, text):
    Path(name).write_text(text, "utf-8")
    return name


def as_people_save_it(text, folder, name):
    """Paths of files that must all read as `text` does."""
    variants = {
        f"crlf-{name}": text.replace("\n", "\r\n").encode(),
        f"bom-{name}": text.encode("utf-8-sig"),
        f"unended-{name}": text.rstrip("\n").encode(),
        f"tab-{name}": text.replace("\n\n", "\n\t\n").encode(),
        f"schön-{name}.gz": gzip.compress(text.encode()),
    }
    for variant, content in variants.items():
        (folder / variant).write_bytes(content)
    return [folder / variant for variant in variants]


def translations(count, seed=0):
    """(source, target, links) in a language that puts adjectives after nouns, the verb last, and has no articles."""
    words = {word: f"{'xyzq'[n % 4] * 2}{'uvw'[n % 3]}{n}" for n, word in enumerate(sum(WORDS.values(), ["."]))}
    pairs = []
    for rows in clauses(count, seed):
        verb = [row[1] for row in rows].index("VERB")
        order = [*reversed(range(verb)), *reversed(range(verb + 1, len(rows) - 1)), verb, len(rows) - 1]
        order = [i for i in order if rows[i][1] != "DET"]
        # The gold leaves the stop unlinked, which no aligner could guess from text.
        links = sorted((i, k) for k, i in enumerate(order[:-1]))
        pairs.append(([row[0] for row in rows], [words[rows[i][0]] for i in order], links))
    return pairs


def read_pairs(source, target_text=None, gold=False, layer="pairs", **options):
    return list(read(source, ReadOptions(layer, gold, target_text=target_text, **options)))


def bitext(pairs, separator="\t", links=True):
    fields = ([" ".join(a), " ".join(b), " ".join(f"{i}-{k}" for i, k in gold)] for a, b, gold in pairs)
    return "".join(separator.join(each[: 2 + links]) + "\n" for each in fields)


def bracketed(sentences):
    """A clause over a subject, a verb phrase and a stop. A lone noun is under a unary chain."""

    def nouns(rows):
        leaves = " ".join(f"({tag} {word})" for word, tag, _ in rows)
        return f"(NP {leaves})" if len(rows) > 1 else f"(NP (BARE {leaves}))"

    trees = []
    for rows in sentences:
        verb = [row[1] for row in rows].index("VERB")
        trees.append(
            f"(ROOT (S {nouns(rows[:verb])} (VP (VERB {rows[verb][0]}) {nouns(rows[verb + 1 : -1])}) (PUNCT .)))"
        )
    return trees


def parallel_treebank(count, seed=0, trees=slice(None)):
    """The source's CoNLL-U, the target's, and the links of `translations`. The target has only these trees."""
    source, targets, lines = conllu(clauses(count, seed)), [], []
    for number, (block, (_, words, links)) in enumerate(zip(source.split("\n\n"), translations(count, seed))):
        rows = [line.split("\t") for line in block.splitlines()[1:]]
        places = {0: 0, **{i + 1: k + 1 for i, k in links}, len(rows): len(words)}
        for i, k in sorted(places.items(), key=lambda each: each[1])[1:]:
            arc = [places[int(rows[i - 1][6])], rows[i - 1][7]] if number in range(count)[trees] else "__"
            targets.append("\t".join(map(str, [k, words[k - 1], "_", rows[i - 1][3], *"__", *arc, *"__"])))
        targets.append("")
        lines.append(" ".join(f"{i}-{k}" for i, k in links))
    return source, "\n".join(targets) + "\n", "\n".join(lines) + "\n"


def parallel_trees(count, seed=0):
    """(source tree, target tree, links). The target mirrors the source, in capitals."""

    def mirrored(tree):
        turned = " ".join(reversed(re.sub(r"\((\S+) ([^ ()]+)\)", r"[\1|\2]", tree).replace(")", " )").split()))
        stack, out = [], []
        for token in turned.split():
            if token == ")":
                stack.append(len(out))
                out.append(None)
            elif token.startswith("("):
                out[stack.pop()] = token
                out.append(")")
            else:
                out.append(f"({token[1:-1].replace('|', ' ').upper()})")
        return " ".join(out).replace(" )", ")")

    sentences = clauses(count, seed)
    return [
        (tree, mirrored(tree), " ".join(f"{i}-{len(rows) - 1 - i}" for i in range(len(rows))))
        for tree, rows in zip(bracketed(sentences), sentences)
    ]


def measurements(count, seed=0):
    """CSV of two runs that jump between two levels, with one gap."""
    rng = np.random.default_rng(seed)
    values = (5 * (np.arange(count)[:, None] // 7 % 2) + rng.normal(size=(count, 2))).round(2).astype(str)
    values[3, 1] = ""
    return "run,x,y\n" + "".join(f"{'ab'[2 * t // count]},{x},{y}\n" for t, (x, y) in enumerate(values))


def saved_model(name, folder):
    (folder / name).write_bytes(gzip.decompress((FIXTURES / f"{name}.plait.gz").read_bytes()))
    return folder / name


def own_features(words):
    """The feature function that the saved model `features` was trained with."""
    return [{"is_short": len(word) < 4, "vector": [len(word) / 4, place / 8]} for place, word in enumerate(words)]
