import itertools
from html.parser import HTMLParser
from types import SimpleNamespace

import numpy as np
import pytest
from corpora import news
from numpy.testing import assert_allclose
from scipy.special import logsumexp

import plait
from plait.data.doc import Doc
from plait.data.spans import AnnotatedSpan, Span
from plait.errors import InputWarning
from plait.features.words import Words
from plait.learning.likelihood import Derived, negative_log_likelihood
from plait.tasks import EntityRecognizer
from plait.tasks.entities.shortlist import shortlisted_scores, shortlisted_steps
from plait.tasks.entities.span_scores import span_scores
from plait.tasks.entities.splitter import MOST_WORDS, Splitter
from plait.tasks.entities.structures import Flat, Nested

pytestmark = pytest.mark.filterwarnings("error::plait.errors.InputWarning")


@pytest.fixture(scope="module")
def model():
    return EntityRecognizer(epochs=4).fit(news(200))


def found(model, text, **options):
    [answer] = model.predict([text], **options)
    assert answer["text"] == text
    assert all(text[each["start"] : each["end"]] == each["text"] for each in answer["entities"])
    return [(each["text"], each["type"]) for each in answer["entities"]]


def tokens_of(sentences):
    return [form for sentence in sentences for form in sentence.forms]


def loss_of(graph, gold):
    return negative_log_likelihood(graph.lesson({graph["spans"]: graph.holding(gold)}), plait.exact)


def test_it_finds_new_names_and_scores_what_it_predicts(model):
    assert found(model, "Rosalind Franklin flew to Quito today.") == [("Rosalind Franklin", "PER"), ("Quito", "LOC")]
    gold = [{"text": "It rains in Oslo!", "entities": [[12, 15, "LOC"]]}, *news(30, seed=1)]
    report = model.evaluate(gold, errors=True, confusion=True)
    assert report["correct"] + 1 == report["gold"] == report["predicted"]
    assert [(each["kind"], each["text"], each["predicted"]) for each in report["errors"]] == [
        ("wrong bounds", "Osl", "LOC [Oslo]")
    ]
    assert report["confusion"]["O"] == {"LOC": 1}


def test_offsets_count_the_user_s_own_characters(model):
    text = "  🙂Jose\u0301 Núñez flew to Ko\u0308ln today.\r\n \r\nIt rains in St. Louis!\u2028It rains in Lima 🌧!"
    assert [name for name, _ in found(model, text)] == ["Jose\u0301 Núñez", "Ko\u0308ln", "St. Louis", "Lima"]
    assert found(model, "") == found(model, " \n") == found(model, "🙂") == []


def test_a_document_is_its_sentences_however_it_is_chunked(model, monkeypatch, on_threads):
    texts = [each["text"] for each in news(60, seed=2)]
    whole = model.predict([" ".join(texts), ""])
    assert [each["probability"] for each in whole[0]["entities"]] == [
        each["probability"] for answer in model.predict(texts) for each in answer["entities"]
    ]
    monkeypatch.setattr("plait.data.streaming._CHUNK", 20)
    assert on_threads(3, lambda: model.predict([" ".join(texts), ""])) == whole
    assert next(model.stream(itertools.cycle(texts)))["text"] == texts[0]


@pytest.mark.parametrize(
    ("text", "count"),
    [
        ("It costs approx. 40 euros.", 1),
        ("Dr. J. K. Smith came. He left!  Why?", 3),
        ("A title\nThe text", 2),
        ("This line was broken only to fit the page, just in New\nYork", 1),
        ("你好。我在北京！", 2),
        ("word " * 1_000, 5),
        ("x" * 100_000, 1),
    ],
    ids=lambda each: str(each)[:20],
)
def test_where_a_text_is_cut(text, count):
    passages = list(Splitter().sentences(Doc(text)))
    assert len(passages) == count
    assert "".join(tokens_of(passages)) == "".join(text.split())
    assert max(len(each.offsets) for each in passages) <= MOST_WORDS


def test_addresses_stay_whole_and_training_teaches_abbreviations():
    text = "See https://a.example/x?y=1, or ada@a.example. @b_2 #x1"
    assert tokens_of(Splitter().sentences(Doc(text))) == [
        "See",
        "https://a.example/x?y=1",
        ",",
        "or",
        "ada@a.example",
        ".",
        "@",
        "b_2",
        "#",
        "x1",
    ]
    document = Doc("At Yahoo! Japan", spans=[Span(3, 15, "ORG")])
    assert [len(list(each.sentences(document))) for each in (Splitter(), Splitter().having_seen([document]))] == [2, 1]


def test_other_fields_are_carried_along_but_not_old_labels(model):
    [answer] = model.predict([{"id": 7, "text": "Nobody came.", "spans": [[0, 6, "PER"]]}])
    assert answer == {"id": 7, "text": "Nobody came.", "entities": []}
    with pytest.raises(TypeError, match="not one string"):
        model.predict("Nobody came.")


def test_the_threshold_trades_precision_for_recall(model):
    counts = [len(found(model, "Oslo Alan Bank Ada met Lima", threshold=each)) for each in (0.0, 0.5, 1.0)]
    assert counts[0] >= counts[1] >= counts[2] == 0 < counts[0]


@pytest.mark.parametrize(("nested", "structure"), [(None, plait.SemiMarkov), (True, plait.SpanTree)])
def test_nested_entities_and_two_types_for_one_span(nested, structure):
    both = {"text": "They sued Wales.", "entities": [[10, 15, "LOC"], [10, 15, "ORG"]]}
    model = EntityRecognizer(nested, epochs=5).fit([*news(120, nested=True), *[both] * 6])
    assert isinstance(model.graph(["a b"])["spans"], structure)
    assert found(model, "We met Alan, who works at Bank of Lima.") == [
        ("Alan", "PER"),
        ("Bank of Lima", "ORG"),
        ("Lima", "LOC"),
    ]
    assert found(model, both["text"]) == [("Wales", "LOC"), ("Wales", "ORG")]


def test_kept_entities_are_certain_and_move_their_rivals(model):
    text = "Grace Hopper flew to Lima today."
    [answer] = model.predict([{"text": text, "entities": [[6, 12, "LOC"], [26, 31, "NEW"]]}], keep=True)
    kept = {(span["text"], span["type"]) for span in answer["entities"] if span["probability"] == 1}
    assert kept >= {("Hopper", "LOC"), ("today", "NEW")}
    assert {span["text"] for span in answer["entities"]} - {"Grace"} == {"Hopper", "Lima", "today"}


def test_the_best_readings_of_a_text_sum_to_the_marginals():
    model = EntityRecognizer(epochs=1, learning_rate=0.02).fit([{"text": "to Oslo", "entities": [[3, 7, "LOC"]]}])
    [answer] = model.predict(["to Lima! Oslo"], threshold=0, n_best=99)
    shares = [reading["probability"] for reading in answer["n_best"]]
    assert shares == sorted(shares, reverse=True) and sum(shares) == pytest.approx(1, abs=1e-3)
    for span in answer["entities"]:
        bare = {key: value for key, value in span.items() if key != "probability"}
        having = [reading["probability"] for reading in answer["n_best"] if bare in reading["entities"]]
        assert sum(having) == pytest.approx(span["probability"], abs=1e-3)


def test_an_unknown_tag_teaches_nothing():
    def record(city, tag):
        return {"tokens": ["We", "fly", "to", city], "tags": ["O", "O", "O", tag]}

    train = [record("Oslo", "B-LOC"), record("Pune", "B-LOC|B-PER"), *[record("Lima", "?")] * 20]
    model = EntityRecognizer().fit(train, unknown="?", either="|")
    assert model.types == ["LOC", "PER"]
    assert found(model, "We fly to Lima") == [("Lima", "LOC")]


def test_an_explanation_names_the_features_of_each_word(model):
    explanations = model.explain("It rains in Oslo! Nobody came.")
    assert [why["label"] for why in explanations] == [*"OOO", "S-LOC", *"OOOO"]
    assert dict(explanations[3]["reasons"])["word[0]=oslo"] > 0


def test_a_model_that_is_told_to_be_flat_says_what_it_leaves_out():
    record = {"text": "a b c", "entities": [[0, 5, "LOC"], [2, 3, "PER"]]}
    with pytest.warns(InputWarning, match=r"text 4: 1 of \d+ spans overlap another.*'b'"):
        assert not EntityRecognizer(nested=False, epochs=1).fit([*news(3), record]).is_nested


def test_a_second_spelling_of_a_type_is_refused(model):
    record = {"text": "Oslo", "entities": [[0, 4, "loc"]]}
    with pytest.raises(plait.InputError, match="text 41: 'loc' is spelt 'LOC' elsewhere"):
        EntityRecognizer().fit([*news(40), record])
    with pytest.raises(plait.InputError, match="text 1: 'loc' is spelt 'LOC' in the model"):
        model.fit_more([record])


def test_data_without_entities_is_refused():
    with pytest.raises(plait.InputError, match="no entities to learn from"):
        EntityRecognizer().fit([{"text": "a", "tagz": "b"}])


@pytest.mark.parametrize("encoder", [None, "bilstm"])
def test_it_saves_and_goes_on(encoder, tmp_path):
    model, test = EntityRecognizer(encoder=encoder, epochs=4).fit(news(60), news(10, seed=1)), news(20, seed=2)
    model.save(tmp_path / "model")
    loaded = plait.load(tmp_path / "model")
    assert loaded.predict(test) == model.predict(test)
    more = (
        []
        if encoder
        else [{"text": f"Due on {day}.", "entities": [[7, 13, "DAY"]]} for day in ["Monday", "Friday"] * 5]
    )
    assert loaded.fit_more(more + news(4), epochs=8).score(test) > 0.9
    assert encoder or found(loaded, "Due on Friday.") == [("Friday", "DAY")]


def test_probabilities_are_the_graph_s_marginals_calibrated(model):
    graph = model.graph([text := "It rains in Quito!"])
    marginal = plait.exact(graph).marginals(graph["spans"])[0, 3, 0, graph.labels["spans"].index("LOC")]
    [entity] = model.predict([text])[0]["entities"]
    [novelty] = model.known_words.novelty(
        Words([model.normalizer.words(["It", "rains", "in", "Quito"])], np.array([4]))
    )
    assert entity["probability"] == pytest.approx(model.calibrations["spans"](marginal, novelty), abs=1e-4)


@pytest.mark.parametrize("is_nested", [False, True])
def test_the_gradient_of_training_matches_finite_differences(is_nested, rng):
    words, whole = rng.normal(size=(2, 5, 9)), rng.normal(size=(2, 5, 3, 2))
    transition = plait.Weights(rng.normal(size=(3, 3)))
    gold = np.array([[0, 0, 2, 1], [0, 3, 0, 2], [1, 1, 1, 2], *[[0, 1, 1, 2]] * is_nested]).T

    def loss(words, whole):
        spans = span_scores(
            SimpleNamespace(scores=words), 0.0, SimpleNamespace(scores=whole), lengths := np.array([5, 3]), 3
        )
        return loss_of(Nested.of(spans, lengths) if is_nested else Flat.of(spans, transition, lengths), gold)

    steps = [rng.normal(size=each.shape) * 1e-6 for each in (words, whole)]
    slope = sum((gradient * step).sum() for (_, gradient), step in zip(loss(words, whole).gradients, steps))
    ahead, behind = (loss(words + sign * steps[0], whole + sign * steps[1]).value for sign in (1, -1))
    assert slope == pytest.approx((ahead - behind) / 2, rel=1e-5)


def test_a_shortlist_of_every_label_changes_no_gradient_and_a_shorter_one_has_its_own(rng, monkeypatch):
    words, whole = (SimpleNamespace(scores=rng.normal(size=shape)) for shape in [(1, 2, 21), (1, 2, 2, 5)])
    transition, lengths = plait.Weights(rng.normal(size=(6, 6))), np.array([2])

    def gradients(steps, spans, label):
        loss = loss_of(Flat.of(spans, steps, lengths), np.array([[0], [0], [1], [label]]))
        (_, of_words), (_, of_spans), (rows, of_rows) = loss.gradients
        rows.by_row(of_rows).add_to(of_steps := np.zeros((6, 6)))
        return np.hstack([loss.value, of_words.ravel(), of_spans.ravel(), of_steps.ravel()])

    for rivals, count in [(5, 6), (2, 4)]:
        monkeypatch.setattr("plait.tasks.entities.shortlist._RIVALS", rivals)
        words.scores[..., 13:17] -= 5
        spans, labels = shortlisted_scores(words, 0.0, whole, lengths, 2, np.array([4]))
        assert len(labels) == count
        others = np.where(np.isin(np.arange(21), [0, *np.add.outer(4 * labels[1:], range(-3, 1)).flat]), 0, -np.inf)
        expected = gradients(transition, span_scores(words, others, whole, lengths, 2), 4)
        steps = shortlisted_steps(transition, labels)
        assert_allclose(gradients(steps, spans, list(labels).index(4)), expected, atol=1e-9)


def test_many_types_are_told_apart():
    names = ["".join(letters) for letters in itertools.product("BDFGK", "aeiou", "lmnrs")]
    records = [{"text": f"We saw {name} today.", "entities": [[7, 10, f"type {name}"]]} for name in names]
    model = EntityRecognizer(epochs=6).fit(records * 2, records[:1])
    assert model.score(records) == 1
    assert model.graph(["We saw Bal."])["spans"].transition.shape == (126, 126)


def test_the_nested_likelihood_sums_to_one(rng):
    scores, spans = rng.normal(size=(1, 3, 3, 2)), [(first, more) for first in range(3) for more in range(3 - first)]
    logs = []
    for chosen in (each for size in range(6) for each in itertools.combinations(spans, size)):
        if all(Nested.can_hold((a, a + b + 1), (c, c + d + 1)) for (a, b), (c, d) in itertools.combinations(chosen, 2)):
            gold = np.array([(0, *each, 1) for each in chosen], dtype=int).reshape(-1, 4).T
            logs.append(-loss_of(Nested.of(Derived(scores, lambda _: []), np.array([3])), gold).value)
    assert logsumexp(logs) == pytest.approx(0, abs=1e-9)


def test_text_stays_text_in_a_notebook(model):
    [answer], seen = model.predict([text := "It rains in Oslo! <script>a & b</script>\nNobody came."]), []
    answer.doc.spans.insert(0, AnnotatedSpan(3, 16, "<b>", probability=0.5))
    parser, tags = HTMLParser(), set()
    parser.handle_data, parser.handle_starttag = seen.append, lambda tag, _: tags.add(tag)
    parser.feed(answer._repr_html_())
    assert tags == {"p", "mark", "bdi"}
    assert "<b> 0.50" in seen
    assert "".join(each for each in seen if not each[-1].isdigit()) == text + "\n"


def test_the_spacy_component(tmp_path):
    import spacy

    EntityRecognizer(epochs=5).fit(news(120, nested=True)).save(path := tmp_path / "model")
    nlp = spacy.blank("en")
    nlp.add_pipe("entity_ruler").add_patterns([{"label": "FRIEND", "pattern": "Alan"}])
    nlp.add_pipe("plait", config={"model": str(path)})
    nlp.to_disk(tmp_path / "pipeline")
    path.unlink()
    loaded, text = spacy.load(tmp_path / "pipeline"), "We met Alan, who works at Bank of Oslo."
    for doc in (nlp(text), *loaded.pipe([text])):
        assert [(each.text, each.label_) for each in doc.ents] == [("Alan", "FRIEND"), ("Bank of Oslo", "ORG")]
        assert [each.text for each in doc.spans["sc"]] == ["Alan", "Bank of Oslo", "Oslo"]
        assert min(doc.spans["sc"].attrs["scores"]) > 0.5
    assert {"ORG", "LOC"} <= set(loaded.pipe_labels["plait"])
    scores = loaded.evaluate([spacy.training.Example(loaded.make_doc(text), doc)], per_component=True)["plait"]
    assert (scores["ents_f"], scores["spans_sc_f"]) == (1, 1)


def test_spacy_can_probe_a_component_before_its_file_is_in_place(tmp_path):
    import spacy

    component = spacy.blank("en").add_pipe("plait", config={"model": str(tmp_path / "not yet")})
    # spaCy asks for these in the order of a set, so which it reaches varies from run to run.
    assert not any(hasattr(component, name) for name in ("model", "listeners", "listener_map", "listening_components"))
