"""What a single call of `fit`, `predict` or `evaluate` may be told. Each option is also a flag of the command."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from plait.data.files import PathLike
from plait.data.marks import Marks
from plait.errors import InputError

MOST_RANKS = 1_000
# Of the labels that one variable chooses among.
MOST_STATES = 2_000


@dataclass(frozen=True)
class Flag:
    """How the command line shows a setting, as in `order: Annotated[int, Flag("How many.", min=1)] = 2`.

    Attributes:
        metavar: stands for the value in the help. FILE, MODEL and BITEXT are inputs, which no output may replace.
        name: by default the setting's own, with hyphens.
        repeats: it may be given several times, and the setting is a list.
        default: the command's, where that is not the setting's.
    """

    help: str = ""
    metavar: str | None = None
    name: str | None = None
    min: float | None = None
    max: float | None = None
    repeats: bool = False
    default: Any = None


def model_to_start_from(kind: str) -> Flag:
    return Flag(f"A trained {kind} to start from. It should not have seen TRAIN's answers.", "MODEL")


MULTILINGUAL = Flag("A multilingual Hugging Face model or folder, for the aligner's features.", "NAME")


@dataclass(frozen=True)
class Options:
    """A task names those that have a meaning for it, in `fit_options` and the like. The others keep their defaults."""

    # How the input is read.
    column: Annotated[str | None, Flag("In a spreadsheet, the column that holds the texts.", "NAME")] = None
    tokenized: Annotated[bool, Flag("Intent, pipeline: split lines on spaces only.")] = False
    presegmented: Annotated[bool, Flag("Pipeline: each line is one sentence.")] = False
    line_breaks: Annotated[bool, Flag("Pipeline: a line break ends a sentence.")] = False
    document: Annotated[bool, Flag("Entities: the whole file is one text.")] = False
    unknown: Annotated[str | None, Flag("The label that stands for any label, such as ?.", "MARK")] = None
    either: Annotated[str | None, Flag("What joins a word's allowed labels, such as |.", "MARK")] = None
    labels: Annotated[Sequence[str], Flag("The names of tags that are numbers, in order.", "O,B-PER,…")] = ()
    target_text: Annotated[Any, Flag("The target sentences, if the main file has only the source.", "FILE")] = None
    links: Annotated[Any, Flag("Gold links in Pharaoh or NAACL form, if not in a third field.", "FILE")] = None
    link_base: Annotated[
        int | None, Flag("The first word's number in given links. By default 0; NAACL, 1.", min=0, max=1)
    ] = None

    # What else training draws on. With an encoder, `checkpoint` keeps its state; if the file exists, it resumes.
    checkpoint: PathLike | None = None
    # A model that is a part of another hands over its marginals, and need not spend time on calibration.
    calibrate: bool = True
    init: Any = None
    unlabelled: Annotated[Any, Flag("More texts without labels, one a line, to learn from too.", "FILE")] = None
    text: Annotated[Any, Flag("Plain bitext for the aligner, the more the better.", "BITEXT")] = ()
    parallel_text: PathLike | None = None
    dev_target_text: Annotated[Any, Flag("The target side of --dev.", "FILE")] = None
    source_parser: Annotated[Any, model_to_start_from("constituency parser")] = None
    target_parser: Annotated[Any, model_to_start_from("constituency parser")] = None
    aligner: Annotated[Any, model_to_start_from("aligner")] = None
    encoder: Annotated[PathLike | None, MULTILINGUAL] = None

    # Which answers are wanted.
    decode: Annotated[
        Literal["min-risk", "map", "dual", "threshold", "matching"] | None,
        Flag(
            "Parser: min-risk (the default), map or dual. Tagger: dual. Aligner: threshold (the default) or matching."
        ),
    ] = None
    keep: Annotated[bool, Flag("Keep the labels or heads that the input gives.")] = False
    probabilities: Annotated[bool, Flag("Add each tag's, arc's or link's.")] = False
    n_best: Annotated[int, Flag("List the N likeliest answers, as JSON.", "N", min=1)] = 0
    threshold: Annotated[
        float | None,
        Flag("The least probability of a link or an entity, or typicality of a query in scope.", min=0, max=1),
    ] = None

    # How they are written.
    as_json: Annotated[bool, Flag("Write JSON Lines, with probabilities.", name="--json")] = False
    html: Annotated[bool, Flag("Write a page of spans, shaded by probability.")] = False
    fields: Annotated[bool, Flag("Spans: write CSV, with a row for each text and a column for each type.")] = False
    offsets: Annotated[bool, Flag("Pipeline: add where each word is in the text.")] = False
    scores: Annotated[bool, Flag("Aligner: start each line with how well the pair translates, 0 to 1.")] = False
    forecast: Annotated[int, Flag("Linear system: add N rows ahead of each series.", "N", min=1, max=10**6)] = 0
    links_out: Annotated[PathLike | None, Flag("Bilingual: also write each pair's links.", "FILE")] = None

    # How they are scored.
    strict: Annotated[bool, Flag("Spans: count only those that are well formed.")] = False
    confusion: Annotated[bool, Flag("Also count what each label is taken for.")] = False
    errors: Annotated[bool, Flag("Also list each mistake, with the words around it.")] = False

    def __post_init__(self) -> None:
        if not 0 <= self.n_best <= MOST_RANKS:
            raise InputError(f"n_best must be from 0 to {MOST_RANKS:,}, not {self.n_best}")
        if self.threshold is not None:
            check_share(self.threshold)
        if self.html and (self.as_json or self.n_best):
            raise InputError("--html cannot go with --json or --n-best")
        if self.fields and (self.html or self.as_json or self.n_best):
            raise InputError("--fields cannot go with --html, --json or --n-best")

    @property
    def marks(self) -> Marks:
        """Of partial labels."""
        return Marks.for_keeping() if self.keep else Marks.for_training(self.unknown, self.either)


def check_choice(name: str, value: str, choices: tuple[str, ...]) -> str:
    if value not in choices:
        raise InputError(f"{name} must be one of {', '.join(choices)}, not {value!r}")
    return value


def check_share(threshold: float) -> float:
    if not 0 <= threshold <= 1:
        raise InputError(f"a threshold must be from 0 to 1, not {threshold}")
    return threshold
