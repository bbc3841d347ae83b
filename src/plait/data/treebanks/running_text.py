"""CoNLL-U as the running text that it annotates."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from plait.data.analysis import AnalysedSentence, Token, Word, comment_key
from plait.data.files import source_name
from plait.data.treebanks.conll import Sentence
from plait.data.treebanks.dependencies import Treebank, read_heads, read_treebank
from plait.data.universal import valid_text
from plait.errors import InputError
from plait.metrics.report import composed

PARAGRAPH_BREAK = "\n\n"
_SENTENCE_ID = re.compile(r"#\s*sent_id\s*=\s*(\S+)\s*")


def as_analysed(sentences: Iterable[Sentence], name: str) -> Iterator[tuple[Sentence, AnalysedSentence]]:
    """Each sentence that has words, with offsets into `running_text` and an ID that no earlier one has."""
    at, taken = 0, set[str]()
    for number, sentence in enumerate(filter(len, sentences), 1):
        comments = [composed(line) for line in sentence.lines if line.startswith("#")]
        is_new = any(comment_key(each) in ("newpar", "newdoc") for each in comments)
        tokens, empty_nodes = _tokens(sentence, name)
        _space_as_in(next((each.partition("=")[2] for each in comments if comment_key(each) == "text"), ""), tokens)
        at += len(PARAGRAPH_BREAK) * (is_new and number > 1)
        for token in tokens:
            token.start, token.end = at, at + len(token.text)
            place_words(token)
            at = token.end + len(token.spaces_after)
        own = next((match[1] for each in comments if (match := _SENTENCE_ID.fullmatch(each))), str(number))
        while own in taken:
            own += f"-{number}"
        taken.add(own)
        yield sentence, AnalysedSentence(tokens, own, is_new, "", comments, empty_nodes)


def running_text(sentences: Iterable[AnalysedSentence]) -> str:
    return "".join(
        PARAGRAPH_BREAK * (each.starts_paragraph and number > 0) + each.text + each.tokens[-1].spaces_after
        for number, each in enumerate(sentences)
    )


def text_of(treebank: Treebank) -> str:
    return running_text(each for _, each in as_analysed(read_treebank(treebank), source_name(treebank)))


def place_words(token: Token) -> None:
    """Words that spell their token each get their own part of it. Any others all get the whole."""
    are_parts, at = "".join(each.form for each in token.words).lower() == token.text.lower(), token.start
    are_parts &= sum(len(each.form) for each in token.words) == len(token.text)
    for word in token.words:
        word.start, word.end = (at, at := at + len(word.form)) if are_parts else (token.start, token.end)


def _tokens(sentence: Sentence, name: str) -> tuple[list[Token], dict[int, list[str]]]:
    words = [
        Word(valid_text(row[1]), 0, 0, number, valid_text(row[2]), row[3] or "_", row[4] or "_", row[5] or "_", head)
        for number, (row, head) in enumerate(zip(sentence.rows, read_heads(sentence, name)[1:]), 1)
    ]
    for word, row in zip(words, sentence.rows):
        word.deprel, word.deps, word.misc = row[7] or "_", row[8] or "_", valid_text(row[9])
    ranges, empty_nodes, covered = {}, dict[int, list[str]](), 0
    for number, line in enumerate(sentence.lines, sentence.first_line):
        if "." in (own := line.partition("\t")[0]) and line[0] != "#":
            empty_nodes.setdefault(int(own.partition(".")[0]), []).append(line)
        elif "-" in own and line[0] != "#" and "\t" in line:
            (first, last), row = map(int, own.split("-")), line.split("\t")
            if not covered < first <= last <= len(words):
                raise InputError(f"the range {own} is not of words that no other range has", name, number)
            ranges[first], covered = (last, valid_text(row[1]), valid_text(row[9])), last
    tokens, done = [], 0
    while done < len(words):
        last, form, misc = ranges.get(done + 1, (0, "", ""))
        if last <= done + 1:
            last, form, misc = done + 1, words[done].form, words[done].misc
        tokens.append(Token(form, 0, 0, " " * ("SpaceAfter=No" not in misc), words[done:last], misc))
        done = last
    return tokens, empty_nodes


def _space_as_in(text: str, tokens: Sequence[Token]) -> None:
    """Many files say only in their `text` comments where the spaces are."""
    rest, spaces = " ".join(text.split()), []
    with suppress(IndexError):
        at = 0
        for token in tokens[:-1]:
            if not rest.startswith(token.text, at):
                return
            at += len(token.text)
            spaces.append(" " * (rest[at] == " "))
            at += len(spaces[-1])
        for token, own in zip(tokens, spaces if rest[at:] == tokens[-1].text else ()):
            token.spaces_after = own
