import pytest
from corpora import read_pairs, write

import plait
from plait.data.parallel.links import links_in
from plait.errors import InputError, InputWarning
from plait.metrics.links import LinkMetric

GOLD = ["0-1 1?0", "", "0-0"]


def read_gold(*files, **options):
    return [pair.pharaoh() for pair in read_pairs(*files, gold=True, **options)]


@pytest.fixture(autouse=True)
def text(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("text", "a b ||| c d\ne |||\nf ||| g\n")


@pytest.mark.parametrize(
    ("links", "base"),
    [
        ("0-1 1?0\n\n0-0\n", None),
        ("1-2  2p1 \n\n1-1\n\n", 1),
        ("0001 1 2 S\n0001 2 1 P\n0001 0 1 P\n3 1 1\n", None),
        ("1 0 1 S 0.9\n\n1 1 0 P\n3 0 0 S\n", 0),
    ],
)
def test_each_form_of_gold(links, base):
    assert read_gold("text", links=write("links", links), link_base=base) == GOLD


def test_each_form_of_bitext():
    sides = [(["a", "b"], ["c", "d"]), (["e"], []), (["f"], ["g"])]
    tabs = write("tabs", "a  b\tc d\t0-1 1?0\ne\t\nf\tg\t0-0\t\n")
    for pairs in (
        read_pairs("text"),
        read_pairs(tabs),
        read_pairs(write("s", "a b\ne\nf"), write("t", "c d\n\ng\n\n")),
    ):
        assert [(pair.source.forms, pair.target.forms) for pair in pairs] == sides
    assert read_gold(tabs) == GOLD


@pytest.mark.parametrize(
    ("links", "complaint"),
    [
        ("1-2\n\n1-1\n", r"links, line 1: the link 1-2 is out of range.*base be 1"),
        ("0-0\n\n0:0\n", "links, line 3: '0:0' is not a link"),
        ("0-0\n", "1 lines of links, but text has 3 pairs"),
        ("1 1 1 S\n4 1 1 S\n", "links, line 2: there is no sentence 4"),
        ("1 1 1 S\n1 3 1 S\n", "links, line 2: the link 3-1 is out of range"),
        ("\n", "there are no links"),
    ],
)
def test_bad_gold(links, complaint):
    with pytest.raises(InputError, match=complaint):
        read_gold("text", links=write("links", links))


def test_bad_bitext():
    with pytest.raises(InputError, match=r"bad, line 2: .* this has none"):
        read_pairs(write("bad", "a ||| b\nc d\n"))
    with pytest.raises(InputError, match="s, line 2: this sentence has no partner, because t has ended"):
        list(read_pairs(write("s", "a\nb\n"), write("t", "c\n")))


def test_scores():
    report = LinkMetric().over(zip(map(links_in, GOLD), map(links_in, ["1-0 1-1", "", "0-0"])))
    assert [report[key] for key in ("precision", "recall", "aer")] == pytest.approx([200 / 3, 50, 40])


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("1\tthe house\tla maison", "the third field starts with 'la'"),
        ("a ||| b ||| c", "the third field starts with 'c'"),
        ("1\tthe house ||| la maison", "a number and a tab"),
        ("<s snum=1> a </s>\t<s snum=2> b </s>", "the same N"),
        ("the house,la maison", "or a tab"),
    ],
)
def test_no_field_is_dropped_or_taken_for_words(line, complaint):
    with pytest.raises(InputError, match=f"bad, line 1: .*{complaint}"):
        list(read_pairs(write("bad", line)))


@pytest.mark.parametrize(
    ("line", "source", "target"),
    [
        ("a ||| b\tc\t0-0", "a ||| b", "c"),
        ("a ||| b\tc ||| d", "a ||| b", "c ||| d"),
        ("1\t|||\t0-0", "1", "0-0"),
        ("a\tb ||| c ||| 0-0:0.9", "a b", "c"),
        ("a\t\t", "a", ""),
        ("a\t", "a", ""),
        ('" a "\t" b "', '" a "', '" b "'),
        ("<s> a </s> ||| # {", "<s> a </s>", "# {"),
    ],
)
@pytest.mark.filterwarnings("error")
def test_words_that_look_like_syntax(line, source, target):
    (pair,) = read_pairs(write("text", line))
    assert (pair.source.forms, pair.target.forms) == (source.split(), target.split())


def test_quoted_fields_get_a_warning():
    with pytest.warns(InputWarning, match="line 1: every field is in quotes"):
        list(read_pairs(write("text", '"a b"\t"c"\n')))


def test_naacl_sentences_are_unwrapped_and_named_by_their_numbers():
    source = write("s", "<s snum=0002> the dog </s>\n<s snum=0001> cats </s>\n")
    target = write("t", "<s snum=0002> le chien </s>\n<s snum=0001> chats </s>\n")
    pairs = read_pairs(source, target, gold=True, links=write("links", "0001 1 1 S\n0002 2 2 S\n"))
    assert [(pair.source.forms, pair.target.forms) for pair in pairs] == [
        (["the", "dog"], ["le", "chien"]),
        (["cats"], ["chats"]),
    ]
    assert [pair.sure for pair in pairs] == [{(1, 1)}, {(0, 0)}]


@pytest.mark.parametrize("name", ["pairs.jsonl", "pairs.json", "pairs.tsv"])
def test_pairs_survive_conversion(name):
    pairs = plait.read(write("gold", "a b ||| c d ||| 0-1 1?0\ne |||\nf ||| g ||| 0-0\n"), "bitext")
    plait.write(pairs, name)
    assert read_pairs(name, gold=True) == pairs
    with pytest.raises(InputError, match="cannot hold pairs"):
        plait.write(pairs, "pairs.conllu")


def test_the_words_of_trees_are_a_bitext():
    (pair,) = read_pairs(write("rows", "(S (A a) (B b))\t(S (C c))\t1-0\n"), gold=True)
    assert (pair.source.forms, pair.target.forms, pair.links) == (["a", "b"], ["c"], [(1, 0)])
