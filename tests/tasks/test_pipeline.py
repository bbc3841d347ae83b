import io
import json
import random
import re
import unicodedata

import numpy as np
import pytest
import spacy
from corpora import as_people_save_it, clauses, conllu, treebank
from numpy.testing import assert_allclose
from spacy.tokens import Span, SpanGroup
from spacy.training import Example
from udtools import Validator, udeval

import plait
from plait.data.doc import Doc
from plait.data.treebanks.conllu import as_running_text, read_treebank, running_text
from plait.errors import InputWarning
from plait.features.normalizer import Normalizer
from plait.learning.likelihood import negative_log_likelihood
from plait.metrics.running_text import UDMetric
from plait.tasks import Pipeline
from plait.tasks.base.options import Options
from plait.tasks.base.training import TrainingData
from plait.tasks.parser.parts import every_arc
from plait.tasks.parser.scorer import Candidates
from plait.tasks.pipeline import segmenter
from plait.tasks.pipeline.lattice import Lattice
from plait.tasks.pipeline.lemmatizer import Lemmatizer
from plait.tasks.pipeline.typography import quotation_marks

STORY = "The dogs walked du café. The fish lookedn't du birds?"
AWKWARD = [
    "  \n \t" + STORY + "  \r\n \r\n\r\n" + STORY + "\n\n\n",
    "🙂The dog\u2028walked\xa0du cat.\u2029The\x1f cat\f| \\s SpaceAfter=No # _",
    unicodedata.normalize("NFD", STORY + " 한국 ") + "\u0301 \u0600 👩\u200d🔬 \x1b[2J",
    "dog " * 300,
    "a" * 30_000 + "河" * 2_500,
    "x",
]


def saved(folder, text, name="train.conllu"):
    (folder / name).write_bytes(text.encode())
    return folder / name


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return Pipeline(epochs=2).fit(saved(tmp_path_factory.mktemp("pipeline"), treebank(60)))


def trained_stage(stage, docs):
    stage.train_within(TrainingData(docs, None, [], Options(), None, {}), Normalizer(), 0)
    return stage


def predicted(model, path, **options):
    model.predict_file(path, path.parent / "out.conllu", **options)
    state = Validator(lang="ud", level=2, output=(report := io.StringIO())).validate_files(
        [str(path.parent / "out.conllu")]
    )
    assert state.passed(), report.getvalue()
    return (path.parent / "out.conllu").read_bytes().decode()


def rebuilt(output):
    def unescaped(text):
        simple = {"s": " ", "t": "\t", "n": "\n", "r": "\r"}
        return re.sub(r"\\(?:u(.{4})|U(.{8})|(.))", lambda m: simple.get(m[3]) or chr(int(m[1] or m[2], 16)), text)

    text = ""
    for block in output.split("\n\n"):
        covered = 0
        for row in (line.split("\t") for line in block.split("\n") if line[:1].isdigit()):
            if (last := int(row[0].split("-")[-1])) > covered:
                notes = {key: unescaped(value) for key, _, value in (each.partition("=") for each in row[9].split("|"))}
                after = "" if "SpaceAfter" in notes else notes.get("SpacesAfter", " ")
                text, covered = text + notes.get("SpacesBefore", "") + notes.get("Original", row[1]) + after, last
    return text


@pytest.mark.parametrize("inference", ["bp", "mean-field", "independent"])
def test_it_learns_every_column_from_raw_text(inference, tmp_path):
    Pipeline(inference, epochs=2).fit(
        saved(tmp_path, treebank(60)), saved(tmp_path, treebank(5, 2), "dev.conllu")
    ).save(tmp_path / "model")
    report = plait.load(tmp_path / "model").evaluate(saved(tmp_path, treebank(20, 1)))
    assert max(report.pop("upos_calibration_error"), report.pop("arc_calibration_error")) < 3
    assert {each for each in report.values() if isinstance(each, float)} == {100.0}


def test_with_an_encoder(tmp_path):
    trained = Pipeline(encoder="bilstm", epochs=10).fit(saved(tmp_path, treebank(16)))
    assert trained.score(saved(tmp_path, treebank(10, 1))) > 0.9
    assert trained.tables["ends"].values.any()


def test_words_and_their_offsets(model):
    first, second = model(STORY).sentences
    assert (first.text, second.start) == ("The dogs walked du café.", 25)
    assert [(each.form, STORY[each.start : each.end]) for each in second.words[2:6]] == [
        ("looked", "looked"), ("n't", "n't"), ("de", "du"), ("le", "du"),
    ]  # fmt: skip
    assert "\n5-6\tdu\t_" in second.to_conllu()
    assert "<svg" in model(STORY).to_svg(1)
    assert [each.sentences for each in model.predict(["", " \n"])] == [[], []]


def test_new_words_keep_their_letters(model):
    forms = [["ωλs", "NOUN", "Number=Plur"], ["2031", "NOUN", "Number=Plur"], ["s", "NOUN", "Number=Plur"]]
    [found] = model.predict([[dict(zip(("form", "upos", "feats"), each)) for each in forms]])
    assert [each.lemma for each in found.words] == ["ωλ", "2031", "s"]
    assert [each.form for each in model("The dog PLAYEDN'T Du cat.", tokenized=True).words[2:6]] == [
        "PLAYED",
        "N'T",
        "De",
        "le",
    ]


@pytest.mark.parametrize("text", AWKWARD, ids=range(len(AWKWARD)))
def test_any_text_gives_valid_output_that_holds_all_of_it(model, text, tmp_path):
    output, analysis = predicted(model, saved(tmp_path, text, "in.txt"), offsets=True), model(text)
    assert rebuilt(output) == text == model.predict(tmp_path / "in.txt")[0].text
    assert output == analysis.to_conllu(offsets=True)
    assert all(text[each.start : each.end] == each.text for each in analysis.tokens)
    assert max(len(each.tokens) for each in analysis.sentences) <= segmenter.MOST_TOKENS


@pytest.mark.parametrize("is_eager", [False, True])
@pytest.mark.parametrize("gap", [" ", " \r\n\r\n"])
def test_blocks_may_end_anywhere(model, is_eager, gap, monkeypatch):
    monkeypatch.setattr(segmenter, "_SHORT_PARAGRAPH", 150)
    text = (STORY + gap) * 12
    blocks = (text[at : at + 17] for at in range(0, len(text), 17))
    ours, whole = list(model.segmenter.sentences_of(blocks, Options(), is_eager)), model.segmenter.cut(text, Options())
    assert [(s.start, s.end, s.starts_paragraph) for s in ours] == [(s.start, s.end, s.starts_paragraph) for s in whole]
    assert "".join(each.spaces_before + each.text + each.tokens[-1].spaces_after for each in ours) == text


def test_what_the_user_says_of_the_layout(model):
    text = f"The dog\n{STORY}\n"
    assert [each.text for each in model(text, line_breaks=True).sentences] == ["The dog", STORY[:24], STORY[25:]]
    assert [each.text for each in model(text, presegmented=True).sentences] == ["The dog", STORY]
    assert [each.text for each in model(text, tokenized=True).tokens] == text.split()


@pytest.mark.parametrize(
    "words", [["河水", "流", "大海", "很", "清楚"], ["sinh viên", "học", "đại học", "ở", "Hà Nội"]]
)
def test_words_without_spaces_and_with_them(words, tmp_path):
    rng, misc = random.Random(0), "_" if "ở" in words else "SpaceAfter=No"
    sentences = [[*rng.sample(words, 4), "。"] for _ in range(50)]
    rows = [[{"form": form, "head": at, "misc": misc} for at, form in enumerate(each)] for each in sentences]
    report = Pipeline(epochs=1).fit(rows[:40]).evaluate(rows[40:])
    assert report["word_f1"] == report["sentence_f1"] == 100


def test_given_columns_are_kept_and_inform_the_rest(model, tmp_path):
    gold = treebank(6, 3)
    bare = re.sub(r"(?m)^(\d+\t[^\t]*)(\t[^\t]*){6}", r"\1" + "\t_" * 6, gold)
    for path in as_people_save_it(bare, tmp_path, "in.conllu"):
        assert re.sub("# text = .*\n", "", predicted(model, path)) == gold
    given = [
        {"form": "The", "head": 3},
        {"form": "dog", "upos": "INTJ", "head": 4, "deprel": "dep"},
        "walked",
        {"form": "cat", "upos": "VERB"},
    ]
    words = model.predict([given])[0].words
    assert [(each.head, each.upos) for each in words[:2]] == [(3, "DET"), (4, "INTJ")]
    assert (words[1].deprel, words[3].feats) == ("dep", "Tense=Past")
    with pytest.raises(plait.InputError, match=r"in.conllu, line 3: UPOS is 'DT'"):
        model.predict(saved(tmp_path, gold.replace("DET", "DT"), "in.conllu"))


def test_several_texts_in_a_file(model, tmp_path):
    path = saved(tmp_path, '{"text": "The dog walked."}\n{"text": "The cat"}\n', "in.jsonl")
    assert re.findall("sent_id = (.*)", predicted(model, path)) == ["1-1", "2-1"]
    with pytest.raises(plait.InputError, match="a text goes in a list"):
        model.predict(STORY)


def test_a_record_keeps_its_fields(model, tmp_path):
    fields = {"id": "A7", "by": "Zoë", "seen": [1, None], "note": "two\u2028lines\n"}
    records = [{**fields, "text": STORY}, {"id": 8, "text": ""}]
    path = saved(tmp_path, "\n".join(map(json.dumps, records)), "in.jsonl")
    assert predicted(model, path).split("\n")[:4] == [
        "# newdoc id = A7", "# meta::by = Zoë", "# meta::seen = [1, null]", r'# meta::note = "two\u2028lines\n"',
    ]  # fmt: skip
    for inputs in (path, records):
        assert [{**found.fields, "text": found.text} for found in model.predict(inputs)] == records
    model.predict_file(path, tmp_path / "out.jsonl", as_json=True)
    assert [json.loads(line)["document"] for line in (tmp_path / "out.jsonl").read_bytes().splitlines()] == [fields] * 2


@pytest.mark.parametrize(
    "marks",
    [
        ("“", "”", "—", "…"),
        ("‘", "’", " – ", "…."),
        ("« ", " »", "--", "..."),
        ("„", "“", " -- ", "...."),
        ("``", "''", "---", "…"),
    ],
)
def test_the_style_of_quotes_dashes_and_ellipses_changes_nothing(model, marks):
    def analysed(*marks):
        text = "The dog walked. {0}The fish looked{2}the cat playedn't.{1} The birds{3} walked du {0}cat{1}."
        return [
            [(word.upos, word.head, word.deprel, word.arc_probability) for word in sentence.words]
            for sentence in model(text.format(*marks)).sentences
        ]

    assert analysed(*marks) == analysed('"', '"', " - ", "...")


def test_an_apostrophe_is_no_quotation_mark():
    forms = ["the", "boys", "'", "don", "'", "t", "say", "'", "no", "'", "."]
    is_spaced = [True, False, True, False, False, True, True, False, False, False, True]
    assert list(quotation_marks(forms, is_spaced)) == [(7, True), (9, False)]


@pytest.mark.parametrize("markers", [("-",) * 3, ("  *",) * 3, ("1.", "2.", "3.")])
def test_a_heading_and_the_items_of_a_list_are_sentences(model, markers):
    lines = ["## The dogs", *(f"{marker} the fish\n  looked du cat" for marker in markers)]
    assert [sentence.text for sentence in model("\n".join(lines)).sentences] == list(map(str.strip, lines))


@pytest.mark.parametrize("start", ["- the", "12. The", "#1"])
def test_wrapped_prose_is_cut_as_one_line_is(model, start):
    wrapped, whole = (model(f"The dog walked du{gap}{start} cat.").sentences for gap in "\n ")
    assert [sentence.end for sentence in wrapped] == [sentence.end for sentence in whole]


@pytest.mark.parametrize("address", ["alpha1.com", "a-b.co.uk/x?y=1", "ann.lee@x.hu", "https://xn--a.example/b...c"])
def test_an_address_is_one_token(model, address):
    assert [token.text for token in model(f"The dog walked du {address}.").tokens][4] == address
    assert len(model(f"The dog walked du {address} cat").sentences) == 1


def test_a_known_word_has_its_lemma_in_any_capitals():
    known = Doc(None, ["were"], {"lemma": ["be"], "upos": ["AUX"], "xpos": ["VBD"]})
    new = Doc(None, ["WERE", "Were"], {"upos": ["AUX", "AUX"], "xpos": ["VBD", "VBP"]})
    trained_stage(Lemmatizer(), [known]).process([new], Options())
    assert new.column("lemma") == ["be", "be"]


def test_labels_that_are_not_universal_are_written_as_ones_that_are(tmp_path):
    text = treebank(8).replace("NOUN\tN", "nn\tN N").replace("nsubj", "SBJ").replace("Tense=Past", "past|Z=b|A=B")
    with pytest.warns(InputWarning, match="does not allow the"):
        trained = Pipeline(epochs=1).fit(saved(tmp_path, text))
    assert "\tX\tN_N\t" in predicted(trained, saved(tmp_path, STORY, "in.txt"))


@pytest.mark.parametrize("seed", range(6))
def test_scores_are_the_official_ones(model, seed, tmp_path):
    rng, gold = random.Random(seed), saved(tmp_path, treebank(12, seed))
    # Spaces in the wrong places make every kind of mismatch.
    whole = running_text(sentences := list(as_running_text(read_treebank(gold))))
    text = "".join(each * (rng.random() < 0.8 or each != " ") + " " * (rng.random() < 0.05) for each in whole)
    predicted(model, saved(tmp_path, text, "in.txt"))
    theirs = udeval.evaluate(*(udeval.load_conllu_file(str(each)) for each in (gold, tmp_path / "out.conllu")))
    ours = UDMetric().over([(Doc.of_sentences(whole, sentences), model(text))])
    del ours["upos_calibration_error"], ours["arc_calibration_error"]
    assert ours["las"] < ours["word_f1"] < 100
    names = ["Tokens", "Sentences", "Words", "UPOS", "XPOS", "UFeats", "AllTags", "Lemmas", "UAS", "LAS"]
    assert_allclose(
        [each for each in ours.values() if isinstance(each, float)], [100 * theirs[each].f1 for each in names]
    )


def test_the_joint_graph_scores_an_arc_with_the_tags_at_its_ends(model, rng):
    """Its gradient, through the arcs' factors too, is that of its loss."""
    rooted = model.tagger.rooted(model._words(model("The fish walked", tokenized=True).sentences))
    logs = np.log([[0.6, 0.4], [1, 1e-300], [0.7, 0.3]])
    lattice = Lattice.of(np.arange(4) == 0, np.array([[0, 1], [2, -1], [3, 0]]), logs, len(model.tags))
    lattice.scores[2, 1] = -np.inf
    batch, weights = model.coupler.attributes.encode(rooted, lattice.tags[:, 0]), model.sparse.arcs.table
    start, direction = weights.values, rng.normal(size=len(weights.values))

    def loss(step):
        weights.values = start / np.float64(10) + step * direction
        trees = model.sparse.graph(batch, False, Candidates(every_arc(batch.lengths), np.zeros((1, 4, 4), bool)))
        joint = model.coupler.join(trees, lattice, np.arange(4)[None], None)
        lesson = joint.lesson({joint["tree"]: np.array([[-1, 2, 3, 0]]), joint.chain: np.array([[0, 1, 0, 1]])})
        return negative_log_likelihood(lesson, lambda graph: plait.belief_propagation(graph, 500, 1e-11))

    try:
        gradient = np.zeros((len(direction), 1))
        for linear, upstream in loss(0.0).gradients:
            linear.by_row(upstream).add_to(gradient)
        assert gradient[:, 0] @ direction == pytest.approx((loss(1e-5).value - loss(-1e-5).value) / 2e-5, rel=1e-3)
    finally:
        weights.values = start


def test_its_graph_has_named_parts(model):
    graph, words = model.graph([STORY]), model(STORY).sentences[1].words
    q = plait.belief_propagation(graph)
    assert q.decode(graph["tree"])[1, 1:].tolist() == [each.head for each in words]
    assert [graph.labels["tags"][each] for each in q.decode(graph["tags"])[1]] == [each.upos for each in words]


def test_in_spacy(model, tmp_path):
    model.save(tmp_path / "model")
    nlp = spacy.blank("en")
    nlp.add_pipe("plait", config={"model": str(tmp_path / "model")})
    texts = [STORY, "", " ", *AWKWARD[:3]]
    docs = list(nlp.pipe(texts))
    assert [each.text for each in docs] == texts
    assert [each.text for each in docs[0].sents] == [STORY[:24], STORY[25:]]
    assert [(each.lemma_, each.pos_, each.head.text) for each in docs[0][1:3]] == [
        ("dog", "NOUN", "walked"),
        ("walk", "VERB", "walked"),
    ]


def test_in_spacy_what_earlier_components_set_is_kept_and_its_own_work_is_scored(model, tmp_path):
    model.save(tmp_path / "model")
    nlp = spacy.blank("en")
    component = nlp.add_pipe("plait", config={"model": str(tmp_path / "model")})
    given = nlp.make_doc(STORY)
    given.spans["pets"] = SpanGroup(given, attrs={"scores": [0.5]}, spans=[Span(given, 0, 2, "PET", span_id="p")])
    given.ents, given.tensor, given[1].norm_ = [Span(given, 1, 2, "DOG", kb_id="Q144")], np.eye(len(given)), "hounds"
    doc = component(given)
    assert [(span.text, span.label_, span.id_) for span in doc.spans["pets"]] == [("The dogs", "PET", "p")]
    assert (doc.spans["pets"].attrs, doc.ents[0].kb_id_, doc[1].norm_) == ({"scores": [0.5]}, "Q144", "hounds")
    assert len(doc.tensor) == len(doc)
    assert {"NOUN", "nsubj", "ROOT"} <= set(nlp.pipe_labels["plait"])
    doc[0].pos_ = "X"
    scores = nlp.evaluate([Example(nlp.make_doc(STORY), doc)])
    assert (scores["sents_f"], scores["dep_las"], scores["lemma_acc"]) == (1, 1, 1)
    assert scores["pos_acc"] == pytest.approx(1 - 1 / len(doc))


def test_a_parse_writes_itself_back(tmp_path):
    text = conllu(clauses(20))
    parser = plait.tasks.Parser(1).fit(path := saved(tmp_path, text))
    assert "".join(each.to_conllu() for each in parser.predict(path)) == text


def test_a_treebank_of_one_paragraph_teaches_how_texts_begin_and_what_abbreviations_are_like():
    rng, letters = np.random.default_rng(0), list("abcdefghiklmnoprstu")
    words = ["".join(rng.choice(letters, 9)) for _ in range(150)]
    forms = [["Title"], ["See", "etc.", "here", "."]]
    forms += [["It", *rng.choice(words, 2), str(rng.integers(99)), "euros", "."] for _ in range(500)]
    rows = [[{"form": form, "head": int(at > 0), "deprel": "dep"} for at, form in enumerate(each)] for each in forms]
    for each in rows[1:]:
        each[-2]["misc"] = "SpaceAfter=No"
    cutter = trained_stage(segmenter.Segmenter(), list(as_running_text(read_treebank(rows))))
    [sentence] = cutter.cut("It costs approx. 40 euros.", Options())
    assert [token.text for token in sentence.tokens] == ["It", "costs", "approx.", "40", "euros", "."]


def test_a_long_paragraph_is_cut_alike_as_a_string_and_as_a_file(model, tmp_path, monkeypatch):
    blocks = []
    monkeypatch.setattr(model.segmenter, "sentences_of", lambda given, *_, **__: blocks.append(list(given)) or [])
    text = "The dog walked du cat. " * 9_000
    model.predict([text]), model.predict(saved(tmp_path, text, "long.txt"))
    assert blocks[0] == blocks[1] and len(blocks[0]) > 1


def test_score_takes_a_file_that_cuts_the_text_otherwise(tmp_path):
    row = "{}\t{}\t_\tX\t_\t_\t{}\tdep\t_\t_\n".format
    gold = saved(tmp_path, row(1, "Go", 0) + row(2, "now", 1) + row(3, "!", 1) + "\n", "gold.conllu")
    report = plait.score(gold, saved(tmp_path, row(1, "Go", 0) + row(2, "now!", 1) + "\n", "other.conllu"))
    assert (report["sentence_f1"], report["word_f1"], report["uas"]) == (100, 40, 40)
