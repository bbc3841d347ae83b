"""From the words that a model read back to the user's tokens. A token may have been several words, or none."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from plait.data.spans import Scheme, Span, read_spans, write_tags
from plait.graph.variables import Variables


def variables_on_tokens(words: Variables, owners: Sequence[Sequence[int]], size: int) -> Variables:
    """(B, size): each token's first word, and padding for a token that has none. `owners` has each word's token."""
    places = np.full((len(owners), size), -1)
    for row, own in zip(places, owners):
        tokens, firsts = np.unique(np.array(own, dtype=np.int64), return_index=True)
        row[tokens] = firsts
    return words[np.arange(len(owners))[:, None], places].where(places >= 0)


def on_tokens(
    record: Mapping[str, Any], owners: Sequence[int], size: int, scheme: Scheme | None, alone: Mapping[str, Any] = {}
) -> dict[str, Any]:
    """A prediction for words, as one for `size` tokens. `owners` has each word's token.

    A token with no word is inside a span if its neighbours are, and otherwise outside. Where tags are not spans it
    has its label in `alone`, a prediction for all of the tokens.
    """
    moved = dict(record)
    if len(owners) == len(set(owners)) == size:
        return moved

    def placed(values: Sequence[Any], others: Sequence[Any]) -> list[Any]:
        by_token = dict(zip(reversed(owners), reversed(values)))
        return [by_token.get(token, other) for token, other in enumerate(others)]

    def spans(tags: Sequence[str]) -> list[Span]:
        return [Span(owners[start], owners[end - 1] + 1, span_type) for start, end, span_type in read_spans(tags)]

    def tags(own: Sequence[str]) -> list[str]:
        return write_tags(spans(own), size, scheme) if scheme else placed(own, alone["tags"])

    moved["tags"], certainty = tags(record["tags"]), [1.0] * size if scheme else alone.get("tag_probabilities", [])
    if "spans" in record:
        pairs = zip(record["spans"], spans(record["tags"]))
        moved["spans"] = [span | {"start": start, "end": end} for span, (start, end, _) in pairs]
        for span in moved["spans"]:
            certainty[span["start"] : span["end"]] = [span["probability"]] * (span["end"] - span["start"])
    if "tag_probabilities" in record:
        moved["tag_probabilities"] = placed(record["tag_probabilities"], certainty)
    if "n_best" in record:
        moved["n_best"] = [each | {"tags": tags(each["tags"])} for each in record["n_best"]]
    return moved


def explained_on_tokens(
    explanations: Sequence[dict[str, Any]], owners: Sequence[int], tokens: Sequence[str], record: Mapping[str, Any]
) -> list[dict[str, Any]]:
    """For each token, that of its first word. A token that was not read has its label in `record`, and no reasons."""
    by_token = dict(zip(reversed(owners), reversed(explanations)))
    unread = (
        {"label": tag, "probability": share, "rival": tag, "rival_probability": share, "reasons": []}
        for tag, share in zip(record["tags"], record["tag_probabilities"])
    )
    return [
        {"word": ""} | by_token.get(n, other) | {"word": word} for n, (word, other) in enumerate(zip(tokens, unread))
    ]
