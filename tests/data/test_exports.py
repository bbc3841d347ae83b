"""What annotation tools export, read for entities and for queries alike."""

import itertools
import json
import random
import warnings
from xml.etree import ElementTree

import pytest
from corpora import json_lines
from readers import read_annotated, read_labelled, read_texts, read_to_predict

import plait
from plait import InputError
from plait.data.doc import Doc
from plait.data.spans import AnnotatedSpan
from plait.display.pages import as_html
from plait.errors import InputWarning
from plait.tasks.labels.teaching import combined

pytestmark = pytest.mark.filterwarnings("error::plait.errors.InputWarning")

TEXT = "Ada flew to New York City"
ADA, NEW_YORK, CITY = (0, 3, "PER"), (12, 20, "LOC"), (12, 25, "LOC")


def marked(records):
    return [[document.text[start:end] for start, end, _ in document.spans] for document in read_annotated(records)]


def labels(records):
    """Both tasks must see the same."""
    documents, queries = (
        [(doc.text, doc.spans, doc.intent) for doc in read(records)] for read in (read_annotated, read_labelled)
    )
    assert documents == queries
    return queries


def region(span, text=TEXT):
    return {"start": span[0], "end": span[1], "text": text[span[0] : span[1]], "labels": [span[2]]}


def annotation(spans, intent="go", **keys):
    results = [{"from_name": "label", "to_name": "text", "value": region(span)} for span in spans]
    choices = [{"from_name": "topic", "to_name": "text", "value": {"choices": [intent]}}] if intent else []
    return {"result": results + choices, **keys}


def task(*annotations, **data):
    return {"data": data or {"text": TEXT}, "annotations": list(annotations)}


def as_rows(tasks):
    """As Label Studio's converter writes JSON-MIN."""
    rows = []
    for number, given in enumerate(tasks, 1):
        for marks in reversed(given["annotations"] or [{}]):
            row = {**given["data"], "id": number}
            values = {}
            for result in marks.get("result", ()):
                values.setdefault(result["from_name"], []).append(result["value"])
            row |= {name: found[0]["choices"][0] if "choices" in found[0] else found for name, found in values.items()}
            row |= {"annotator": 1 if marks else None, "annotation_id": len(rows) + 1 if marks else None}
            rows += (
                [] if marks.get("was_cancelled") else [row | {"created_at": "2025-01-01T10:00:00Z", "lead_time": 2.0}]
            )
    return rows


def sorted_rows(tasks):
    return json.loads(json.dumps(as_rows(tasks), sort_keys=True))


either_export = pytest.mark.parametrize("export", [list, as_rows, sorted_rows])


@either_export
@pytest.mark.parametrize(
    ("marks", "wanted"),
    [
        ([[ADA, CITY], [ADA, CITY], []], [ADA, CITY]),
        ([[ADA], [CITY]], [ADA, CITY]),
        ([[ADA], [], []], []),
        ([[NEW_YORK], [CITY]], [CITY]),
        ([[NEW_YORK], [NEW_YORK], [CITY]], [NEW_YORK]),
        ([[NEW_YORK], [CITY], [(16, 20, "LOC")]], [NEW_YORK]),
        ([[CITY], [(12, 25, "ORG")]], [CITY]),
        ([[NEW_YORK, CITY], [CITY]], [NEW_YORK, CITY]),
        ([[NEW_YORK, CITY], [CITY], [CITY]], [CITY]),
    ],
)
def test_annotators_are_combined_in_any_order(export, marks, wanted):
    for order in itertools.permutations(marks):
        assert labels(export([task(*map(annotation, order))])) == [(TEXT, wanted, "go")]


def test_combining_loses_nothing_that_all_marked_and_invents_no_overlap():
    rng = random.Random(0)
    for _ in range(60):
        marks = [
            {AnnotatedSpan(start := rng.randrange(6), start + rng.randint(1, 3), rng.choice("ab")) for _ in range(2)}
            for _ in range(rng.randint(2, 4))
        ]
        kept = combined([Doc("x" * 9, spans=sorted(spans), annotator=f"a{n}") for n, spans in enumerate(marks)])[
            0
        ].spans
        for span in set().union(*marks):
            if all(span in spans for spans in marks):
                assert any(span.start < other.end and other.start < span.end for other in kept)
        for first, second in itertools.combinations(kept, 2):
            assert first.end <= second.start or any({first, second} <= spans for spans in marks)


@either_export
def test_the_intent_is_combined_and_cancelled_annotations_do_not_count(export):
    cancelled = [annotation([CITY], "stay", was_cancelled=True)] * 3
    voters = [annotation([ADA], intent) for intent in ("go", "go", None, "stay")]
    assert labels(export([task(*voters, *cancelled)])) == [(TEXT, [ADA], "go")]


def test_a_ground_truth_wins_and_completions_are_annotations():
    given = [annotation([ADA], "stay", ground_truth=True), annotation([CITY]), annotation([CITY])]
    assert labels([task(*given)]) == labels([{"data": {"text": TEXT}, "completions": given}]) == [(TEXT, [ADA], "stay")]


@either_export
def test_two_tasks_with_one_text_stay_two(export):
    assert marked(export([task(annotation([ADA])), task(annotation([]))])) == [["Ada"], []]


@either_export
def test_what_nobody_annotated_is_left_out(export):
    with pytest.warns(InputWarning, match="2: .*never annotated are left out: 1"):
        assert labels(export([task(annotation([ADA])), task()])) == [(TEXT, [ADA], "go")]
    with pytest.warns(InputWarning, match="query 2: .*no intent was chosen are left out: 1"):
        assert len(list(read_labelled(export([task(annotation([])), task(annotation([ADA], None))])))) == 1


@either_export
@pytest.mark.parametrize("imported", [[list(CITY)], [region(CITY)]])
def test_annotators_overrule_imported_fields(export, imported):
    tasks = [task(annotation(spans), text=TEXT, entities=imported) for spans in ([ADA], [])]
    assert labels(export(tasks)) == [(TEXT, [ADA], "go"), (TEXT, [], "go")]


@pytest.mark.parametrize("export", [list, as_rows])
@pytest.mark.parametrize("spans", [[ADA], []])
def test_fields_and_controls_of_any_name(export, spans):
    other = "a long subject" if spans else "mail"
    records = export([task(annotation(marks), source=other, body=TEXT) for marks in ([], spans)])
    assert labels(records) == [(TEXT, [], "go"), (TEXT, spans, "go")]
    assert [doc.text for doc in read_texts(records)] == [doc.text for doc in read_to_predict(records)] == [TEXT] * 2


@either_export
def test_what_no_annotation_settles_is_named(export):
    with pytest.raises(InputError, match=r'which field holds the text.*"body", "subject"'):
        labels(export([task(annotation([], None), body=TEXT, subject="a trip")]))
    two = annotation([])
    two["result"].append({"from_name": "mood", "value": {"choices": ["calm"]}})
    with pytest.raises(InputError, match="several choices"):
        labels(export([task(two)]))
    two["result"][-1]["from_name"] = "intent"
    assert labels(export([task(two)])) == [(TEXT, [], "calm")]


@either_export
def test_taxonomies_and_regions_without_labels(export):
    marks = annotation([ADA])
    marks["result"][0]["value"]["labels"] = []
    marks["result"].append({"from_name": "kinds", "value": {"start": 12, "end": 25, "taxonomy": [["Place", "City"]]}})
    assert labels(export([task(marks)])) == [(TEXT, [(12, 25, "Place/City")], "go")]


@either_export
@pytest.mark.parametrize("link", ["/data/upload/1/8f3c-a-long-name-of-a-file.txt", "s3://texts/1.txt"])
@pytest.mark.parametrize("spans", [[], [ADA]])
def test_a_link_is_not_the_text(export, link, spans):
    with pytest.raises(InputError, match='"text" is a link to the text'):
        marked(export([task(annotation(spans), text=link)]))


@pytest.mark.parametrize("export", [list, as_rows])
def test_answers_with_a_task_s_fields_are_not_taken_for_an_export(export):
    [document] = read_texts(export([task(annotation([CITY]))]))
    assert marked([{**document.fields, "entities": [ADA]}]) == [["Ada"]]
    assert marked([{"id": 1, "annotation_id": 1, "text": TEXT, "entities": [ADA]}]) == [["Ada"]]


def test_doccano_counts_utf16_units():
    chinese, ferry = "😀明天去北京开会", "😀 Ferry to Oslo today"
    assert marked([{"text": chinese, "label": [[5, 7, "LOC"]]}]) == [["北京"]]
    assert marked([{"text": ferry, "label": [[12, 16, "LOC"]]}]) == [["Oslo"]]
    assert labels([{"text": chinese, "entities": [[5, 7, "LOC"]], "cats": ["go"]}]) == [
        (chinese, [(4, 6, "LOC")], "go")
    ]


@pytest.mark.parametrize("key", ["label", "entities"])
@pytest.mark.parametrize("shift", [0, 1])
def test_one_telling_record_settles_how_a_file_counts(key, shift):
    records = [
        {"text": "😀明天去北京开会", key: [[4 + shift, 6 + shift, "LOC"]]},
        {"text": "😀 Ferry to Oslo today", key: [[11 + shift, 15 + shift, "LOC"]]},
    ]
    assert marked(records) == [["北京"], ["Oslo"]]


def test_other_tools_count_code_points():
    assert marked([{"text": "😀明天去北京开会", "entities": [[4, 6, "LOC"]]}]) == [["北京"]]


def test_prodigy_s_records_of_one_text_add_up():
    def record(*spans, **keys):
        spans = [dict(zip(("start", "end", "label", "answer"), span)) for span in spans]
        return {"text": TEXT, "_input_hash": -5, "spans": spans, "answer": "accept", **keys}

    records = [record(ADA, (4, 8, "PER", "reject")), record(), record(CITY), record(accept=["go"]), record(NEW_YORK)]
    assert labels(records) == [(TEXT, [ADA, CITY], "go")]


@pytest.mark.parametrize(
    "record",
    [
        {"text": TEXT, "entities": [ADA, CITY], "cats": ["go"]},
        (TEXT, {"spans": {"sc": [ADA, (*CITY, "Q60")], "coref": [(0, 3)]}, "cats": {"go": 1.0, "stay": 0.0}}),
        (TEXT, {"entities": ["U-PER", "O", "O", "B-LOC", "I-LOC", "L-LOC"], "cats": {"go": True}}),
        (TEXT, {"words": TEXT.split(), "tags": ["NN"] * 6, "entities": [ADA, CITY], "cats": {"go": 1}}),
        {"text": TEXT, "entities": [ADA, CITY], "tags": ["travel"], "label": ["go"]},
    ],
)
def test_doccano_s_and_spacy_s_forms(record):
    assert labels([record]) == [(TEXT, [ADA, CITY], "go")]


def test_tags_without_tokens():
    assert marked([("To Oslo, now!", {"entities": ["O", "U-LOC", "O", "O", "O"]})]) == [["Oslo"]]
    with pytest.raises(InputError, match='4 tags for 3 tokens; list them as "tokens" or "words"'):
        marked([("I don't go.", {"entities": ["U-PER", "O", "O", "O"]})])


def test_what_spacy_itself_writes():
    doc = pytest.importorskip("spacy").blank("en")(TEXT)
    doc.ents, doc.spans["sc"], doc.cats = [doc.char_span(*CITY)], [doc.char_span(*ADA)], {"go": 0.8, "stay": 0.2}
    assert labels([doc.to_json()]) == [(TEXT, [ADA, CITY], "go")]


def test_a_further_field_in_brat(tmp_path):
    (tmp_path / "a.txt").write_text("Ada\tKing left")
    (tmp_path / "a.ann").write_text("T1\tPER 0 3\tAda\t0.9\nT2\tPER 0 8\tAda\tKing\tQ7259\n")
    assert marked(tmp_path) == [["Ada", "Ada\tKing"]]


def test_columns_whose_first_word_is_a_number(tmp_path):
    (tmp_path / "a.conll").write_text("-DOCSTART- -X- O\n2024 -X- _ B-DATE\n\nOslo -X- _ B-LOC\n")
    assert marked(tmp_path / "a.conll") == [["2024"], ["Oslo"]]
    assert [document.text for document in read_texts(tmp_path / "a.conll")] == ["2024", "Oslo"]


@pytest.mark.parametrize("intent", [{}, {"intent": "go"}])
@pytest.mark.parametrize(
    ("gold", "predicted", "correct"),
    [
        ({}, {}, 3),
        ({}, {"role": "to", "group": "1"}, 3),
        ({"value": "NYC"}, {}, 3),
        ({"role": "to"}, {"role": "to", "group": "1"}, 3),
        ({"role": "to"}, {"role": "from"}, 2),
        ({"role": "to"}, {}, 2),
        ({"group": 1}, {"group": "2"}, 2),
    ],
)
def test_overlapping_spans_are_scored_with_the_gold_s_roles_and_groups(intent, gold, predicted, correct, tmp_path):
    for name, details, gap in [("gold", gold, ""), ("predicted", predicted, " ")]:
        spans = [
            {"start": start + len(gap), "end": end + len(gap), "type": kind}
            for start, end, kind in (ADA, NEW_YORK, CITY)
        ]
        spans[-1] |= details
        (tmp_path / name).write_text(json_lines([{"text": gap + TEXT, "slots": spans, **intent}]))
    report = plait.score(tmp_path / "gold", tmp_path / "predicted", confusion=True, errors=True)
    assert (report["correct"], report["gold"], report["predicted"], len(report["errors"])) == (
        correct,
        3,
        3,
        3 - correct,
    )
    assert list(report["labels"]) == ["LOC", "PER"]
    assert sum(row.get(label, 0) for label, row in report["confusion"].items()) == correct
    assert report.get("joint_accuracy") == ((100 if correct == 3 else 0) if intent else None)


def test_spans_that_cross_are_shown_with_the_text_once():
    slots = [AnnotatedSpan(a, b, "x", role="to", probability=1) for a, b in [(0, 3), (2, 5), (2, 3)]]
    page = ElementTree.fromstring(as_html(Doc("a b c d", spans=slots)))
    assert "".join(page.itertext()).replace("x to 1.00", "") == "a b c d"
    assert len(page.findall(".//mark")) == 4


@pytest.mark.parametrize(
    ("name", "rows", "fields"),
    [
        ("a.csv", 'ID,Address\n7,"12 Elm St, Oslo"\n,\n8,Lima\n', {"ID": "7"}),
        ("a.csv", "Sites\nid;Text;note\n7;12 Elm St, Oslo;by the sea\n8;Lima\n", {"id": "7", "note": "by the sea"}),
        ("a.tsv", "7\t12 Elm St, Oslo\n8\tLima\n", {"column 1": "7"}),
        ("a.csv", '"12 Elm St, Oslo"\nLima\n', {}),
    ],
)
def test_a_spreadsheet_s_other_columns_are_not_text(name, rows, fields, tmp_path):
    (tmp_path / name).write_text(rows)
    for read in (read_texts, read_to_predict):
        first, second = read(tmp_path / name)
        assert (first.fields, second.text) == ({**fields, "text": "12 Elm St, Oslo"}, "Lima")


def test_intents_in_a_spreadsheet(tmp_path):
    (path := tmp_path / "a.csv").write_text("Utterance,Intent\nfly me home,go\nhi,greet\n")
    assert [(query.text, query.intent) for query in read_labelled(path)] == [("fly me home", "go"), ("hi", "greet")]
    for rows, cause in [
        ("subject,body\nmy trip,fly me home\n", "which column holds the text.*'subject', 'body'"),
        ("text,intent\nhi,greet\nwell, hi,greet\n", "line 3: 3 cells"),
    ]:
        path.write_text(rows)
        with pytest.raises(InputError, match=cause):
            list(read_labelled(path))


DAMAGE = [None, True, -1, 0, 5, 10**30, 0.5, float("nan"), "", "O", "\ud800", [], [[]], [0], ["?"], [{}], {}, {"?": 1}]


def damaged(value, rng):
    if not isinstance(value, dict | list) or not value or rng.random() < 0.1:
        return rng.choice(DAMAGE)
    value, key = value.copy(), rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if rng.random() < 0.15:
        del value[key]
    else:
        value[key] = damaged(value[key], rng)
    return value


@pytest.mark.parametrize(
    "records",
    [
        (tasks := [task(annotation([ADA, CITY]), annotation([ADA]), body=TEXT, source="mail"), task()]),
        as_rows(tasks),
        [{"text": "😀 " + TEXT, "entities": [[3, 6, "PER"]], "cats": ["go"], "_input_hash": 1}] * 2,
        [[TEXT, {"spans": {"sc": [list(ADA)]}, "ents": [region(CITY) | {"role": "to"}], "cats": {"go": 1.0}}]],
        [{"tokens": ["to", "Oslo"], "tags": ["O", "B-LOC"], "intent": "go"}],
    ],
)
def test_damaged_records_are_read_or_refused(records):
    warnings.simplefilter("ignore", InputWarning)
    rng, refused = random.Random(0), 0
    for _ in range(rounds := 200):
        given = [damaged(record, rng) if rng.random() < 0.7 else record for record in records]
        for read in (read_annotated, read_labelled, read_texts, lambda given: read_to_predict(given, keep=True)):
            try:
                for document in read(given):
                    assert all(0 <= span.start <= span.end <= len(document.text) for span in document.spans)
            except InputError:
                refused += 1
    assert 0 < refused < 4 * rounds
