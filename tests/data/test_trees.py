import pytest
from corpora import as_people_save_it, read_pairs, write

from plait import InputError
from plait.data.formats import read
from plait.data.options import ReadOptions
from plait.data.tree import Node, Tree
from plait.metrics.trees import BracketMetric

PENN = """( (S (NP-SBJ-1 (PRP It))
     (VP (VBZ seems)
         (S=2 (NP-SBJ (-NONE- *-1)) (VP (TO to) (VP (VB work) (-LRB- -LRB-)))))
     (. .)) )

(ROOT (NP (NN end))) (X (-NONE- *))
"""
PLAIN = "( (S (NP (PRP It)) (VP (VBZ seems) (S (VP (TO to) (VP (VB work) (-LRB- -LRB-))))) (. .)))"


def read_trees(source):
    return (doc.tree for doc in read(source, ReadOptions("tree", gold=False)))


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_traces_function_tags_and_layout(tmp_path):
    for path in [write("trees", PENN), *as_people_save_it(PENN, tmp_path, "trees")]:
        assert list(map(str, read_trees(path))) == [PLAIN, "(ROOT (NP (NN end)))", ""]
    assert str(*read_trees([PLAIN])) == PLAIN


@pytest.mark.parametrize("text", ["(/-LRB- 1/2/CD\n", "( -LRB-\n1/2\tCD\n\n", "(ROOT (-LRB- -LRB-) (CD 1/2))"])
def test_tagged_sentences(text):
    (tree,) = read_trees(write("tagged", text))
    assert str(tree).endswith(" (-LRB- -LRB-) (CD 1/2))")


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("(S (A a))\n(S (A a)\n", "line 2: this tree is never closed"),
        ("(S (A a))\n(S (A a)))\n", r"line 2: '\)' is outside any tree"),
        ("(S (A a) b)", "line 1: the word 'b' needs a bracket"),
        ("(S\n(A a b))", "line 2: the word 'b' needs a bracket"),
        ("( (S (A a))\n( (S (A a)))\n", "line 2: .*missing above"),
        ("(S (A))", "line 1: a bracket must hold"),
        ("a/A\nb c\n", "line 2: 'b' is not word/TAG"),
        ("just some words\n", "line 1: expected a tree"),
        ("(S " + "(A a)" * 501 + ")", "line 1: this sentence has more than 500 words"),
    ],
)
def test_bad_trees(text, complaint):
    with pytest.raises(InputError, match=complaint):
        list(read_trees(write("bad", text)))


def test_deep_nesting_needs_no_recursion():
    text = "(A " * 5000 + "(T w)" + ")" * 5000
    assert str(*read_trees([text])) == text


def test_evalb_conventions():
    gold = "(TOP (S (NP (NP (N a))) (VP (V b) (PRT (R c))) (X (, ,)) (. .)))"
    guess = "(ROOT (S (NP (N a)) (VP (V b) (ADVP (R c)) (, ,) (. .))))"
    scorer = BracketMetric()
    scorer.add(*read([gold, guess], ReadOptions("tree")))
    assert [scorer.report()[key] for key in ("correct", "predicted", "gold")] == [4, 4, 5]


@pytest.mark.parametrize("word", ["(", "(a)", "(:", "a/b", "#", "{", '"', "-DOCSTART-x"])
@pytest.mark.parametrize("tag", ["X", "("])
def test_tagged_columns_whose_first_word_looks_like_syntax(word, tag):
    (tree,) = read_trees(write("tagged", f"{word} {tag}\nb Y\n"))
    assert (tree.words, tree.tags) == ([word, "b"], [tag, "Y"])


@pytest.mark.parametrize("text", ["", " ", "a b", "a\tb", "\n", "a\r\nb", "\0", "\u2028", "\x85", "\u3000"])
def test_a_written_tree_reads_back(text):
    tree = Tree([text, "b"], ["X", text], [Node(0, 1, f"S{text}")])
    (pair,) = read_pairs(write("rows", f"{tree}\t{tree}\t1-1\n"), gold=True, layer="tree pairs")
    for again in (*read_trees(write("trees", f"{tree}\n")), *read_trees([str(tree)]), pair.source.tree):
        assert (again.words[1:], again.tags[0], str(again)) == (["b"], "X", str(tree))
