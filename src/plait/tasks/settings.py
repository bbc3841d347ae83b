"""The settings of plait's own tasks. They stand apart so that the command line can show them with no compiler loaded.

A class's docstring is its command's help.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal

from plait.data.files import PathLike
from plait.tasks.base.options import MULTILINGUAL, Flag, model_to_start_from
from plait.tasks.base.settings import TaskSettings

if TYPE_CHECKING:
    from plait.features import resources, rules
    from plait.features.user_features import FeatureFunction

Columns = int | str | Sequence[int | str]
Targets = Annotated[
    Columns, Flag("A column to predict. By default the last, or UPOS.", "COLUMN", "--target", repeats=True)
]
Inputs = Annotated[
    Columns, Flag("A column to read, words first. By default all others, or FORM.", "COLUMN", "--input", repeats=True)
]
MissCost = Annotated[
    float | None, Flag("Trades precision for recall of spans. By default, chosen from the training data.")
]
Encoder = Annotated[
    PathLike | None, Flag("In place of sparse features: bilstm, a Hugging Face model, or a folder.", "NAME")
]
Freeze = Annotated[bool, Flag("Compute a pretrained encoder's states once, which suits a CPU.")]
Embedder = Annotated[
    "resources.EmbedderSource",
    Flag("Beside the sparse features, an ONNX encoder: a folder, or such as Xenova/all-MiniLM-L6-v2.", "NAME"),
]
Features = Annotated[
    "FeatureFunction | None", Flag("Your function from a sentence's words to more features for each.", "FILE.py:NAME")
]
Vectors = Annotated[
    "resources.Vectors", Flag("Word vectors as text: GloVe, word2vec or .vec. The model keeps its own copy.", "FILE")
]
Gazetteer = Annotated[
    "resources.NameLists", Flag("A name a line, with any type after a tab; repeatable.", "FILE", repeats=True)
]
Rules = Annotated[
    "rules.GivenRules",
    Flag("Patterns and names, which label texts that have no labels and are features; and constraints.", "FILE"),
]
Constraints = Annotated[
    bool,
    Flag("Find what holds of whole texts, such as that a field occurs once.", name="--constraints/--no-constraints"),
]
Coupling = Literal["bp", "mean-field", "independent"]


@dataclass(eq=False)
class ColumnSettings(TaskSettings):
    targets: Targets = ()
    inputs: Inputs = ()

    training_data = "CoNLL columns or CoNLL-U."
    fit_options = ("checkpoint", "unknown", "either", "labels")
    predict_options = ("keep", "decode", "n_best")
    evaluate_options = ("strict", "confusion", "decode", "errors", "labels")
    decodings = ("dual",)


@dataclass(eq=False)
class TaggerSettings(ColumnSettings):
    """A CRF for parts of speech, chunks or names. A COLUMN is a number from 1 up, or a CoNLL-U field.

    Repeat --target or --input for several.
    """

    inference: Annotated[Coupling, Flag("How several targets inform each other.")] = "bp"
    miss_cost: MissCost = None
    encoder: Encoder = None
    freeze: Freeze = False
    features: Features = None
    vectors: Vectors = None
    gazetteer: Gazetteer = None
    embedder: Embedder = None
    rules: Annotated[
        "rules.GivenRules", Flag("Constraints on the spans, and patterns and names as features.", "FILE")
    ] = None
    constraints: Constraints = True

    task = "tagger"
    file_options = ("fields",)


@dataclass(eq=False)
class ProductTaggerSettings(ColumnSettings):
    """A tagger that is a product of CRFs with latent states."""

    experts: Annotated[int, Flag("Multiply N CRFs with latent states.", "N", min=1)] = 4
    miss_cost: MissCost = None
    features: Features = None
    vectors: Vectors = None
    gazetteer: Gazetteer = None

    task = "product-tagger"


@dataclass(eq=False)
class HMMSettings(ColumnSettings):
    """A hidden Markov model: a tagger that learns from all labels, from some, or from none."""

    inputs: Annotated[
        Columns, Flag("The words. By default the first column, or FORM.", "COLUMN", "--input", repeats=True)
    ] = ()
    states: Annotated[int | None, Flag("Learn K states with no labels at all.", "K")] = None
    estimator: Annotated[
        Literal["auto", "em", "vb"],
        Flag("For missing labels: EM, variational Bayes, or whichever suits them."),
    ] = "auto"
    prior: Annotated[float, Flag("The Dirichlet prior on each transition.")] = 0.1
    emission_prior: Annotated[float, Flag("For vb, the Dirichlet prior on each emission.")] = 0.1

    task = "hmm"
    training_data = "CoNLL columns or CoNLL-U. With --states, words alone will do."
    training_settings = ("epochs", "patience", "seed")
    fit_options = ("unknown", "either", "init", "labels")


@dataclass(eq=False)
class EntitySettings(TaskSettings):
    """Names and other spans in raw text, with their offsets and probabilities."""

    nested: Annotated[
        bool | None,
        Flag(
            "Put entities that nest in one span tree; --no-nested leaves overlapping ones out. "
            "By default they are learnt in layers."
        ),
    ] = None
    miss_cost: MissCost = None
    encoder: Encoder = None
    freeze: Freeze = False
    features: Features = None
    vectors: Vectors = None
    gazetteer: Gazetteer = None
    embedder: Embedder = None
    rules: Rules = None
    constraints: Constraints = True

    task = "entities"
    training_data = "JSON or JSON Lines with offsets or tags, a folder of brat files, or columns."
    fit_options = ("checkpoint", "labels", "unknown", "either")
    predict_options = ("threshold", "keep", "n_best")
    evaluate_options = ("threshold", "confusion", "errors", "labels")
    file_options = ("document", "fields")


@dataclass(eq=False)
class IntentSettings(TaskSettings):
    """Query understanding: an intent for each query, and the spans that fill its slots."""

    inference: Annotated[
        Literal["bp", "mean-field", "exact", "independent"], Flag("How intent and slots inform each other.")
    ] = "exact"
    miss_cost: MissCost = None
    encoder: Encoder = None
    freeze: Freeze = False
    features: Features = None
    vectors: Vectors = None
    gazetteer: Gazetteer = None
    embedder: Embedder = None
    rules: Rules = None
    constraints: Constraints = True

    task = "intent"
    training_data = "A folder of seq.in, seq.out and label, JSON Lines, or Rasa's YAML."
    fit_options = ("checkpoint", "unknown", "either", "unlabelled")
    predict_options = ("tokenized", "keep", "n_best", "threshold")
    evaluate_options = ("strict", "confusion", "errors")
    file_options = ("fields",)


@dataclass(eq=False)
class ParserSettings(TaskSettings):
    """A labelled dependency parser."""

    order: Annotated[int, Flag("1: single arcs, exact. 2: siblings and grandparents too.", min=1, max=2)] = 2
    projective: Annotated[bool | None, Flag("Whether to rule out crossing arcs. By default the treebank decides.")] = (
        None
    )
    inputs: Annotated[
        Sequence[str],
        Flag(
            "LEMMA, UPOS, XPOS or FEATS; repeatable. By default all that are filled.", "FIELD", "--input", repeats=True
        ),
    ] = ()
    encoder: Encoder = None
    freeze: Freeze = False
    vectors: Vectors = None
    gazetteer: Gazetteer = None
    features: Features = None
    embedder: Embedder = None

    task = "parser"
    training_data = "CoNLL-U. A HEAD of _ is unknown, and is summed over."
    fit_options = ("checkpoint", "unknown", "either")
    predict_options = ("decode", "keep", "n_best")
    evaluate_options = ("decode", "confusion", "errors")
    decodings = ("min-risk", "map", "dual")


@dataclass(eq=False)
class PipelineSettings(TaskSettings):
    """From running text to full CoNLL-U: sentences, words, tags, lemmas and trees."""

    inference: Annotated[Coupling, Flag("How tags and tree inform each other.")] = "bp"
    encoder: Encoder = None
    freeze: Freeze = False
    vectors: Vectors = None
    gazetteer: Gazetteer = None
    features: Features = None
    embedder: Embedder = None

    task = "pipeline"
    training_data = "A treebank in CoNLL-U."
    fit_options = ("checkpoint", "unknown")
    predict_options = ("line_breaks", "presegmented", "tokenized", "keep", "n_best")
    file_options = ("offsets",)


@dataclass(eq=False)
class ConstituencySettings(TaskSettings):
    """A constituency parser for tagged sentences."""

    features: Features = None
    embedder: Embedder = None

    task = "constituency"
    training_data = "Trees in Penn brackets."
    predict_options = ("keep", "n_best")


@dataclass(eq=False)
class AlignerSettings(TaskSettings):
    """A word aligner, from as few as 100 gold pairs. With no gold, use `plait align`."""

    structure: Annotated[
        Literal["fertility", "matching", "itg", "independent"], Flag("What ties the links together.")
    ] = "fertility"
    encoder: Annotated[PathLike | None, MULTILINGUAL] = None
    embedder: Annotated["resources.EmbedderSource", Flag("As --encoder, but in ONNX: it needs no PyTorch.", "NAME")] = (
        None
    )

    task = "aligner"
    reading_options = ()
    training_data = "Gold: source, target and links, separated by tabs or by |||."
    fit_options = ("text", "parallel_text", "target_text", "links", "link_base")
    predict_options = ("target_text", "decode", "threshold", "keep")
    evaluate_options = ("target_text", "links", "link_base", "decode", "threshold", "errors")
    file_options = ("scores",)
    decodings = ("threshold", "matching")
    flags: ClassVar[Mapping[str, Flag]] = {
        "text": Flag("Plain bitext, the more the better. Give it twice for two parallel files.", "BITEXT", repeats=True)
    }


@dataclass(eq=False)
class JointSettings(TaskSettings):
    """One model over two constituency trees and their word alignment."""

    inference: Annotated[
        Literal["mean-field", "independent"], Flag("Whether the trees and the alignment inform each other.")
    ] = "mean-field"

    task = "joint"
    reading_options = ()
    training_data = "Rows of source tree, target tree and links, separated by tabs."
    fit_options = ("source_parser", "target_parser", "aligner", "text", "encoder")


@dataclass(eq=False)
class BilingualSettings(TaskSettings):
    """A parser for a language with few or no trees, which learns from translations that a strong parser can read."""

    inference: Annotated[Coupling, Flag("How the two trees and the links inform each other.")] = "bp"
    encoder: Annotated[PathLike | None, MULTILINGUAL] = None

    task = "bilingual"
    reading_options = ()
    training_data = "The source sentences in CoNLL-U. With --source-parser they need no trees."
    fit_options = ("target_text", "links", "link_base", "source_parser", "text", "dev_target_text")
    predict_options = ("target_text", "keep")
    evaluate_options = ("target_text", "links", "link_base", "confusion", "errors")
    file_options = ("links_out",)
    flags: ClassVar[Mapping[str, Flag]] = {
        "target_text": Flag("Their translations in CoNLL-U, with all, some or no trees.", "FILE"),
        "links": Flag("Gold links. A blank line is a pair that is not yet aligned.", "FILE"),
        "source_parser": model_to_start_from("dependency parser"),
    }
