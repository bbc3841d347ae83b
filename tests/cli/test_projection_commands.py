import json

import corpora
import numpy as np
import pytest
from corpora import write

from plait.tasks import project_tags

NAMES = "the O\nBank B-ORG\nof I-ORG\nChile I-ORG\nhired O\nAda B-PER\n"
FRENCH = "Ada rejoint la banque du Chili\n"


def test_a_span_crosses_whole_over_a_word_with_no_link(command):
    links = write("links", "0.7100\t0-2 1-3:0.9000 3-5 4-1 5-0:0.2000\n")
    rows = command("project", write("a", NAMES), write("b", FRENCH), "--links", links, "--probabilities").split("\n")
    assert [row.split()[1] for row in rows[:6]] == ["O", "O", "O", "B-ORG", "I-ORG", "I-ORG"]
    assert float(rows[3].split()[2]) == pytest.approx((0.9 + 0 + 1) / 3, abs=1e-4)
    assert "Ada\tB-PER" in command("project", "a", "b", "--links", links, "--threshold", 0.1)


def test_entities_get_offsets_in_the_translation(command):
    record = {"text": "Bank of Chile hired Ada", "entities": [[0, 13, "ORG"], [8, 13, "LOC"]]}
    source, links = write("a.jsonl", json.dumps(record)), write("links", "0-3 1-4 2-5 3-1 4-0\n")
    found = json.loads(command("project", source, write("b", FRENCH), "--links", links))
    spans = [(each["type"], found["text"][each["start"] : each["end"]]) for each in found["entities"]]
    assert spans == [("ORG", "banque du Chili"), ("LOC", "Chili")]


def test_spans_that_would_overlap_keep_the_likelier():
    assert project_tags(["B-A", "B-B"], [[0.6], [0.9]]).tags == ["B-B"]
    assert project_tags(["B-A", "O"], np.zeros((2, 0))).tags == []


def test_with_no_links_it_aligns_first_and_fills_conllu(command):
    source, target, _ = corpora.parallel_treebank(80)
    rows = [line.split("\t") for line in target.splitlines()]
    bare = "".join("\t".join([*row[:3], "_", *row[4:]]) + "\n" if row[0] else "\n" for row in rows)
    found = command("project", write("a.conllu", source), write("b.conllu", bare)).splitlines()
    assert np.mean([one == other for one, other in zip(found, target.splitlines(), strict=True)]) > 0.9


def test_files_that_do_not_match_are_refused(command):
    assert "2 sentences, but a has 1" in command("project", write("a", NAMES), write("b", FRENCH * 2), fails=True)
    assert "links, line 1" in command("project", "a", write("b", FRENCH), "--links", write("links", "9-0"), fails=True)


def test_scores_find_the_pairs_that_are_no_translations_and_a_lexicon_the_words_that_are(command):
    pairs = corpora.translations(150)
    mixed = [(source, pairs[number + 1][1], []) for number, (source, _, _) in enumerate(pairs[:10])]
    lines = command("align", write("text", corpora.bitext(mixed + pairs, links=False)), "--scores", "--save", "m")
    scores = np.array([float(line.split("\t")[0]) for line in lines.splitlines()])
    assert np.median(scores[:10]) < np.percentile(scores[10:], 10)
    entries = [line.split("\t") for line in command("lexicon", "m", "text", "--min-count", 5).splitlines()]
    truth = {source[i]: target[k] for source, target, links in pairs for i, k in links}
    assert {source: target for source, target, *_ in entries if source in truth} == truth


def test_words_and_plain_tags_with_a_space_between(command, tmp_path):
    for name, text in [("tagged.txt", "the DET\ndog NOUN\n"), ("fr.txt", "le chien\n"), ("links.txt", "0-0 1-1\n")]:
        (tmp_path / name).write_text(text)
    assert command("project", "tagged.txt", "fr.txt", "--links", "links.txt").split() == ["le", "DET", "chien", "NOUN"]
