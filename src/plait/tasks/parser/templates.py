"""The parser's features. h is a head, d its dependent, s a later sibling and g a grandparent; `parts` has the codes."""

from collections.abc import Sequence

from plait.tasks.parser.sentences import LANDMARKS

_CONTEXTS = [
    "h.tag h.tag[1] d.tag[-1] d.tag", "h.tag[-1] h.tag d.tag[-1] d.tag", "h.tag h.tag[1] d.tag d.tag[1]",
    "h.tag[-1] h.tag d.tag d.tag[1]",
]  # fmt: skip
_HALF_CONTEXTS = [f"h.tag d.tag {each}" for each in ("h.tag[-1]", "h.tag[1]", "d.tag[-1]", "d.tag[1]")]
_BETWEEN = [f"h.tag d.tag b.{each}" for each in (*LANDMARKS, "like_head", "like_word")]


def _with(suffix: str, texts: Sequence[str]) -> list[str]:
    return [f"{text} {suffix}" for text in texts]


def choose_templates(
    fields: Sequence[str], morphology: Sequence[str], looked_up: Sequence[str] = ()
) -> dict[str, list[str]]:
    """The templates of each kind of part, for a treebank with these fields, names in FEATS and other attributes."""
    stem = "lemma" if "LEMMA" in fields else "start5"
    fine = [each for each in ("xpos", "feats") if each.upper() in fields] or ["end3"]
    feats = [f"feat:{name}" for name in morphology]
    pairs = ("h.{0} d.{0}", "h.{0} h.tag d.tag", "h.tag d.{0} d.tag")
    by_class = [f"{pair.format(each)} x.dir" for each in looked_up for pair in pairs]
    return {
        "pruner": _pruner(fine),
        "arcs": _arcs(stem, fine, feats) + by_class,
        "siblings": _triples("hds", stem, fine, feats, "x.sides", ("x.gap", "x.dist")),
        "grandparents": _triples("ghd", stem, fine, feats, "x.order", ("x.upper", "x.dist")),
        "labels": _labels(stem, fine, feats) + by_class,
    }


def _pruner(fine: Sequence[str]) -> list[str]:
    texts = ["h.tag d.tag x.dist", "h.word d.tag", "h.tag d.word x.dist", *_CONTEXTS, *_BETWEEN]
    texts += ["h.tag d.tag d.word[-1]", "h.tag d.tag h.word[-1]", "b.marks b.verbs b.like_head h.tag x.dist"]
    return _with("x.dir", texts + [f"h.{each} h.tag d.{each} d.tag" for each in fine])


def _arcs(stem: str, fine: Sequence[str], feats: Sequence[str]) -> list[str]:
    core = ["h.tag", "d.tag", "h.word h.tag", "d.word d.tag", "h.tag d.tag", "h.word h.tag d.tag", "h.tag d.word d.tag"]
    core += [*_CONTEXTS, *_HALF_CONTEXTS, f"h.{stem} d.{stem}"]
    texts = ["h.word d.word", f"h.{stem} d.tag", f"h.tag d.{stem}", "h.end3 h.tag d.tag", "h.tag d.end3 d.tag"]
    texts += ["h.shape h.tag d.shape d.tag", "h.end2 d.end2 h.tag d.tag", *_BETWEEN]
    texts += ["h.tag d.tag b.marks b.verbs b.joins", "h.tag d.tag b.like_head b.like_word b.marks"]
    texts += ["h.tag d.word b.marks b.verbs", "h.tag d.word b.like_head b.nouns"]
    for role in "hd":
        texts += [f"h.tag d.tag {role}.word[{at}]" for at in (-2, -1, 1)]
        texts += [f"h.tag d.tag {role}.tag[{at}] {role}.tag[{2 * at}]" for at in (-1, 1)]
    texts += [
        f"h.{stem} d.tag d.word[-1]",
        f"h.{stem} d.tag d.word[-2]",
        "h.tag d.word d.tag[1]",
        "h.tag d.word d.tag[-1]",
    ]
    for each in fine:
        core += [f"h.{each} h.tag d.{each} d.tag", f"h.{each} h.tag d.tag", f"h.tag d.{each} d.tag"]
        texts += [f"h.{stem} d.{each} d.tag", f"h.{each} h.tag d.{stem}"]
        texts += [
            f"h.{each} d.{each} {other}" for other in (f"d.{each}[-1]", f"d.{each}[1]", f"h.{each}[-1]", f"h.{each}[1]")
        ]
    for each in feats:
        texts += [f"h.tag d.tag h.{each} d.{each}", f"h.tag d.tag h.{each} x.dist", f"h.tag d.tag d.{each} x.dist"]
    return [*_with("x.dir", core + texts), *_with("x.dir x.dist", core), f"h.{stem} d.{stem}"]


def _triples(
    roles: str, stem: str, fine: Sequence[str], feats: Sequence[str], layout: str, distances: Sequence[str]
) -> list[str]:
    a, b, c = list(roles)
    tags = f"{a}.tag {b}.tag {c}.tag"
    pair = (b, c) if roles == "hds" else (a, c)
    both = "{0}.{2} {1}.{3}".format
    texts = [tags, both(*pair, "tag", "tag"), *(f"{tags} {each}" for each in distances)]
    texts += [f"{tags} {role}.{stem}" for role in roles]
    texts += [both(*pair, stem, stem), both(*pair, "word", "tag"), both(*pair, "tag", "word")]
    texts += [f"{tags} {role}.tag[{at}]" for role in pair for at in (-1, 1)]
    for each in fine:
        texts += [f"{a}.{each} {b}.{each} {c}.{each}", f"{tags} {both(*pair, each, each)}"]
    texts += [f"{tags} {both(*pair, each, each)}" for each in feats[:3]]
    return _with(layout, texts)


def _labels(stem: str, fine: Sequence[str], feats: Sequence[str]) -> list[str]:
    """Further roles: l, m and r are the dependent's first, second and last children, and p and n its neighbouring
    siblings. A root stands in for a word that is missing."""
    texts = ["d.word", f"d.{stem} d.tag", "d.end3 d.tag", "d.shape d.tag", f"h.{stem} d.tag", f"h.{stem} d.{stem}"]
    texts += ["h.tag d.tag", "h.tag d.tag x.dist", "h.tag d.word", *_HALF_CONTEXTS, *_BETWEEN]
    texts += ["d.tag d.word[-1]", "d.tag d.word[1]", "h.tag d.tag g.tag", "h.tag d.tag p.tag n.tag"]
    for role in "lmrpn":
        texts += [f"h.tag d.tag {role}.tag", f"h.tag d.tag {role}.word"]
    texts += [f"h.{stem} d.tag l.word", "h.tag d.tag l.tag m.tag r.tag", f"h.{stem} d.tag p.tag n.tag"]
    for each in fine:
        texts += [f"d.{each} d.tag h.tag", f"h.{each} h.tag d.tag", f"h.{each} d.{each}", f"h.{stem} d.{each}"]
        texts += [f"h.tag d.tag {role}.{each}" for role in "lpn"]
    for each in feats:
        texts += [f"h.tag d.tag d.{each}", f"h.tag d.tag h.{each} d.{each}"]
    return [*_with("x.dir", texts), f"d.{stem}", "h.tag d.tag"]
