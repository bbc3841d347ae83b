"""From several annotations of one text to one."""

from collections import Counter
from collections.abc import Sequence

from plait.data.doc import Doc
from plait.data.spans import AnnotatedSpan, Span


def vote(annotations: Sequence[Doc], quorum: float = 0.5) -> Doc:
    """The commonest intent, and the spans that a share `quorum` of the annotators marked, whatever their order.

    Two spans are rivals if they overlap and nobody marked both. A rival's annotators count towards a span's quorum,
    since they agree that something is there. Of rivals the commonest stays, then the longest, then the first.
    """
    if len(annotations) == 1:
        return annotations[0]
    voters: dict[AnnotatedSpan, set[int]] = {}
    for annotator, annotation in enumerate(annotations):
        for span in annotation.spans:
            voters.setdefault(span, set()).add(annotator)
    kept: set[AnnotatedSpan] = set()
    for span in sorted(voters, key=lambda span: (-len(voters[span]), span.start - span.end, span)):
        rivals = [other for other in voters if _overlap(span, other) and voters[span].isdisjoint(voters[other])]
        support = voters[span].union(*(voters[rival] for rival in rivals))
        if len(support) >= quorum * len(annotations) and kept.isdisjoint(rivals):
            kept.add(span)
    intents = Counter(sorted(annotation.intent for annotation in annotations if annotation.intent))
    intent = max(intents, key=intents.__getitem__, default=annotations[0].intent)
    return annotations[0].replace(spans=sorted(kept), intent=intent, offsets=None, tags=None)


def _overlap(first: Span, second: Span) -> bool:
    return first.start < second.end and second.start < first.end
