"""Brings the files of earlier releases up to today's layout. No other module knows that there were other layouts.

Each task has one function, which changes a file's settings and arrays in place. It states the old behaviour in plain
values, and imports nothing from the tasks, so a later change of defaults cannot reach an old model.
"""

import json
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

Settings = dict[str, Any]
Arrays = dict[str, np.ndarray]


def migrate_header(header: Settings, arrays: Arrays) -> tuple[Settings, Arrays]:
    """Format 1 has its settings in the header, and no checksum. Packed arrays came with format 3."""
    if header["format_version"] == 1:
        settings = np.frombuffer(json.dumps(header["settings"]).encode(), dtype=np.uint8)
        header, arrays = header | {"crc32": None}, arrays | {"settings.json": settings}
    return {"packed": {}} | header, arrays


def migrate(task: str, settings: Settings, arrays: Arrays) -> None:
    """For formats 1 to 3. A damaged file may raise any error of a look-up or a type."""
    if task not in _MIGRATIONS:
        return
    _fill(settings, normalizer={"composes": False, "folds_case": False, "marks": None}, calibrations={})
    _fill(settings["normalizer"], folds_marks=False)
    # Format 1 has no count, but its batch size was chosen from one.
    _fill(settings, examples=250 * settings.get("training", {"batch_size": 16})["batch_size"])
    _MIGRATIONS[task](settings, arrays)


def _fill(settings: Settings, **old_behaviour: Any) -> None:
    for name, value in old_behaviour.items():
        settings.setdefault(name, value)


def _migrate_part(task: str, name: str, settings: Settings, arrays: Arrays) -> None:
    """For a whole model that another holds."""
    inner = {key.removeprefix(f"{name}/"): arrays.pop(key) for key in list(arrays) if key.startswith(f"{name}/")}
    migrate(task, settings[name], inner)
    arrays |= {f"{name}/{key}": array for key, array in inner.items()}


def _move(settings: Settings, arrays: Arrays, old: str, new: str) -> Any:
    """Give a part's arrays the place of a learnt field, such as "resources/vectors". Returns its settings, if any."""
    for key in [key for key in arrays if key.startswith(f"{old}/")]:
        arrays[new + key.removeprefix(old)] = arrays.pop(key)
    return settings.pop(old, None)


def _task(settings: Settings, arrays: Arrays, **parameters: Any) -> None:
    """The fields that every `Task` has. `parameters` are the arguments of its class."""
    kinds = "vectors", "gazetteer", "patterns"
    settings["resources"] = {kind: _move(settings, arrays, kind, f"resources/{kind}") for kind in kinds}
    settings["parameters"] = parameters
    usual = {"optimizer": "adagrad", "epochs": 20, "batch_size": 16, "learning_rate": 0.1, "l2": 0.1, "patience": 3}
    _fill(settings.setdefault("training", {}), **usual, seed=0, dropout=0.0)


def _no_compounds() -> Settings:
    return {"cuts": {}, "heads": [], "tails": []}


def _labeller(settings: Settings, arrays: Arrays, **parameters: Any) -> None:
    scorer = settings["scorer"] = _move(settings, arrays, "reader", "scorer")
    if "templates" in scorer:
        _fill(scorer, fingerprint=None)
    else:
        parameters |= {"encoder": scorer["name"], "freeze": scorer["freeze"]}
    _task(settings, arrays, miss_cost=settings["miss_cost"], **parameters)
    _no_known_words(settings, arrays)
    _fill(settings, miss_costs=[], couplings=[], field_constraints=None)


def _no_known_words(settings: Settings, arrays: Arrays) -> None:
    settings["known_words"], arrays["known_words"] = "known_words", np.zeros(0, dtype=np.uint64)


def _columns(settings: Settings) -> Settings:
    """Returns the arguments that chose them."""
    _fill(settings["columns"], word_parts=1, blank_words=[])
    return {name: [column + 1 for column in settings["columns"][name]] for name in ("targets", "inputs")}


def _tagger(settings: Settings, arrays: Arrays) -> None:
    targets = range(len(settings["tagsets"]))
    settings["transitions"] = [f"transition.{target}" for target in targets]
    if settings["inference"] != "independent":
        settings["couplings"] = [f"coupling.{a}.{b}" for a in targets for b in targets if a < b]
    _labeller(settings, arrays, inference=settings["inference"], **_columns(settings))


def _product_tagger(settings: Settings, arrays: Arrays) -> None:
    settings["transitions"] = [f"transition.{expert}" for expert in range(min(settings["experts"], len(arrays)))]
    _labeller(settings, arrays, experts=settings["experts"], **_columns(settings))


def _hmm(settings: Settings, arrays: Arrays) -> None:
    parameters, tables = settings.pop("hmm"), ("first", "transition", "emission")
    settings["training"] = {name: parameters.pop(name) for name in ("epochs", "patience", "seed")}
    _task(settings, arrays, **parameters, **_columns(settings))
    _no_known_words(settings, arrays)
    earlier = {name: f"earlier.{name}" for name in tables} if "earlier.first" in arrays else None
    settings |= {"counts": {name: name for name in tables}, "earlier": earlier}
    settings |= {"tagsets": [settings.pop("tagset")], "couplings": [], "miss_costs": [], "field_constraints": None}


def _span_labeller(settings: Settings, arrays: Arrays, **parameters: Any) -> None:
    _labeller(settings, arrays, **parameters)
    settings |= {"further": [], "teachers": {}, "details": {"values": {}, "classifiers": {}}}


def _intent(settings: Settings, arrays: Arrays) -> None:
    _span_labeller(settings, arrays, inference=settings["inference"])
    _fill(settings, tokenizer={"rule": "at-ends", "marks": None, "endings": []}, threshold=0.03)
    _fill(settings["tokenizer"], pairs=[], types=[], compounds=_no_compounds())
    settings["tagsets"] = [settings.pop("tagset"), {"states": settings.pop("intents"), "scheme": None}]
    settings["transitions"] = ["transition"]
    settings["couplings"] = [] if settings["inference"] == "independent" else ["coupling"]
    counts = {name: f"scope/{name}" for name in ("terms", "counts", "by_intent", "scales", "quantiles")}
    settings["scope"] = counts | {"evidence": None} if "scope" in settings else None


def _entities(settings: Settings, arrays: Arrays) -> None:
    _span_labeller(settings, arrays, nested=settings["nested"] or None)
    *platt, settings["threshold"] = settings.pop("calibration")
    settings["calibrations"] = {"spans": platt}
    settings["has_tree"], settings["transitions"] = settings["nested"], [] if settings["nested"] else ["transition"]
    settings["splitter"] = {"unbroken": settings.pop("unbroken"), "compounds": _no_compounds()}
    settings["span_features"] = _move(settings, arrays, "spans", "span_features")


def _rename(arrays: Arrays, old: str, new: str) -> None:
    """One array, with its squared gradients if it has those."""
    for ending in ("", ".squares"):
        if old + ending in arrays:
            arrays[new + ending] = arrays.pop(old + ending)


def _indexed(arrays: Arrays, old: str, new: str, labels: list[str]) -> Settings:
    """The features and weights of one head, as an `IndexedScorer`."""
    _rename(arrays, f"{old}.features", f"{new}/features")
    _rename(arrays, f"{old}.weights", f"{new}/weights")
    return {"labels": labels, "pooled": False, "names": {}}


_NO_FUNCTION = {"function": None, "fingerprint": None}


def _tree_task(
    settings: Settings, arrays: Arrays, scorers: Settings, old: str, has_pairs: bool, **parameters: Any
) -> None:
    """What the parser and the pipeline share. The arrays of the `scorers` are under `old`."""
    settings |= {"usage": "usage", "is_projective": settings["projective"], "sparse": None, "neural": None}
    if "templates" not in scorers:
        _move({}, arrays, old, "neural")
        settings["neural"], parameters = scorers, parameters | {"encoder": scorers["name"], "freeze": scorers["freeze"]}
    else:
        for table in ("arcs", "pruner"):
            _rename(arrays, f"{old}/{table}", f"sparse/{table}/weights")
        has_pruner = parameters.get("order") != 1
        settings["sparse"] = scorers | {"is_second_order": has_pairs, "arcs": {}, "pruner": {} if has_pruner else None}
        labeller = _indexed(arrays, f"{old}/labels", "sparse/labeller", settings["labels"])
        settings["sparse"] |= {"labeller": labeller, "pruning_ratio": 300.0, "user_features": _NO_FUNCTION}
    _task(settings, arrays, **parameters)


def _parser(settings: Settings, arrays: Arrays) -> None:
    settings["fields"], parameters = settings["inputs"], {name: settings[name] for name in ("projective", "inputs")}
    _tree_task(
        settings, arrays, settings["scorers"], "scorers", settings["order"] == 2, order=settings["order"], **parameters
    )


def _pipeline(settings: Settings, arrays: Arrays) -> None:
    syntax, inference = settings["syntax"], settings["inference"]
    scorers = "network" if "network" in syntax else "parser"
    _tree_task(settings, arrays, syntax[scorers], f"syntax/{scorers}", inference != "mean-field", inference=inference)
    settings |= {"tags": {"triples": settings["tags"]}, "tagger": None, "tables": {}}
    if scorers == "network":
        settings["tables"] = {name: f"syntax/{name}" for name in ("steps", "ends")}
    else:
        _move({}, arrays, "syntax/proposer/reader", "tagger/proposer")
        _move({}, arrays, "syntax/proposer", "tagger")
        _move({}, arrays, "syntax/first_pass", "tagger/chain")
        settings["tagger"] = syntax["first_pass"] | {
            "proposer": _NO_FUNCTION | syntax["proposer"]["reader"],
            "chain": {},
        }
    segmenter, multiwords, lemmatizer = (settings[name] for name in ("segmenter", "multiwords", "lemmatizer"))
    _move({}, arrays, "segmenter/reader", "segmenter/scorer")
    segmenter |= {"rule": segmenter["units"], "known": {"counts": segmenter["known"]}, "transition": "transition"}
    segmenter["scorer"] = _NO_FUNCTION | segmenter["reader"]
    rules = [[token, *words] for token, words in multiwords["rules"]]
    multiwords |= {"rules": {"rows": rules, "templates": multiwords["templates"]}, "scorer": {}}
    edits = [[upos, *edit] for upos, edit in lemmatizer["edits"]]
    lemmatizer["dictionary"] = {"entries": lemmatizer["known"], "edits": edits, "templates": lemmatizer["templates"]}
    lemmatizer["scorer"] = {}
    for name in ("multiwords", "lemmatizer"):
        _rename(arrays, f"{name}/weights", f"{name}/scorer/weights")
    for stage in (segmenter, multiwords, lemmatizer):
        stage |= {"normalizer": settings["normalizer"], "calibrations": {}, "examples": settings["examples"]}
        _task(stage, {})


def _constituency(settings: Settings, arrays: Arrays) -> None:
    _task(settings, arrays)
    settings["templates"] = {"word_texts": settings["word_templates"], "span_texts": settings["span_templates"]}
    settings |= {"labels": {"chains": settings["chains"]}, "function": _NO_FUNCTION}
    for part in ("first", "last", "span"):
        settings[part] = _indexed(arrays, part, part, [" ".join(chain) for chain in settings["chains"]])


def _aligner(settings: Settings, arrays: Arrays) -> None:
    is_supervised = settings["supervised"]
    _fill(settings, training={"epochs": 3, "batch_size": 4, "learning_rate": 0.2, "l2": 0.5}, similarity=None)
    _task(settings, arrays, structure=settings.get("structure", "fertility"), encoder=settings.get("encoder"))
    for name in [name for name in arrays if name.partition(".")[0] in ("pairs", "source", "target", "totals", "jumps")]:
        arrays[f"hmm/{name}"] = arrays.pop(name)
    weights = {"weights": "links", "fertility_weights": "fertility"}
    settings |= {"hmm": {}, "tag_column": None} | (weights if is_supervised else dict.fromkeys(weights))


def _stacked(settings: Settings, arrays: Arrays, parser: str, tag_column: str | None, **parameters: Any) -> None:
    _task(settings, arrays, inference=settings["inference"], **parameters)
    for side in ("source", "target"):
        _migrate_part(parser, side, settings, arrays)
        settings[f"{side}_parser"] = _move(settings, arrays, side, f"{side}_parser")
    _migrate_part("aligner", "aligner", settings, arrays)
    settings["weights"], settings["aligner"]["tag_column"] = "weights", tag_column


def _bilingual(settings: Settings, arrays: Arrays) -> None:
    _stacked(settings, arrays, "parser", "upos", encoder=settings["aligner"].get("encoder"))


def _joint(settings: Settings, arrays: Arrays) -> None:
    _stacked(settings, arrays, "constituency", "xpos" if settings["aligner_reads_tags"] else None)


def _continuous(settings: Settings, arrays: Arrays) -> None:
    _fill(settings, reading={})


def _linear_system(settings: Settings, arrays: Arrays) -> None:
    _continuous(settings, arrays)
    _fill(settings, forecasts_every_series=False)


_MIGRATIONS: dict[str, Callable[[Settings, Arrays], None]] = {
    "tagger": _tagger,
    "product-tagger": _product_tagger,
    "hmm": _hmm,
    "intent": _intent,
    "entities": _entities,
    "parser": _parser,
    "pipeline": _pipeline,
    "constituency": _constituency,
    "aligner": _aligner,
    "bilingual": _bilingual,
    "joint": _joint,
    "mixture": _continuous,
    "gaussian-hmm": _continuous,
    "switching-system": _continuous,
    "linear-system": _linear_system,
}


class PickledLayout(NamedTuple):
    """Of the flat weights of a pickled `plait.CRF`: rows of pairs as today, some filled up, and K × K transitions."""

    states: int
    starts: np.ndarray
    labels: np.ndarray
    is_used: np.ndarray


def migrate_crf(pickled: dict[str, Any]) -> dict[str, Any]:
    """The state of a `plait.CRF` as it is pickled today."""
    state = dict(pickled)
    if "_layout" not in state:
        return state
    if "_squares" in state:
        # The first release kept AdaGrad's sums, and neither the curvature nor a log.
        curvatures, words = np.zeros_like(state.pop("_squares")), state.pop("_words_seen")
        state |= {"_curvatures": curvatures, "_words_unmeasured": words, "training_log_": None}
    (size, starts, labels, is_used), arrays = state.pop("_layout"), Arrays()
    flat = {"values": state.pop("_weights"), "curvatures": state.pop("_curvatures")}
    flat["labels"] = np.append(labels, np.tile(np.arange(size), size)).astype(np.uint16)
    for part, bounds in {"attributes": starts, "steps": len(labels) + size * np.arange(size + 1)}.items():
        kept = bounds[0] + np.flatnonzero(is_used[bounds[0] : bounds[-1]])
        arrays |= {f"{part}/{name}": array[kept] for name, array in flat.items()}
        arrays[f"{part}/starts"] = np.searchsorted(kept, bounds).astype(np.int64)
    settings = {"attributes": {"names": list(state.pop("_numbers"))}, "steps": {}}
    return state | {"_saved": ("crf", settings | {"unmeasured": state.pop("_words_unmeasured")}, arrays)}
