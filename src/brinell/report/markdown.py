"""Markdown in which users' names stay text."""

import re
from collections.abc import Iterable, Sequence

from brinell.errors import printable

_MARKUP = re.compile(r"[\\`*\[\]<>|~$&]|(?<![^\W_])_|_(?![^\W_])|^[-+=](?!\d)")
_LIST_NUMBER = re.compile(r"^(\d+)([.)])(?=\s|$)")
# GitHub and GitLab link mentions, references and addresses even where they are escaped. A word joiner stops that.
_LINKED = re.compile(r"[@#]|!(?=\d)|:(?=//)|\bwww(?=\.)", re.I)


def text(words: str) -> str:
    escaped = _LIST_NUMBER.sub(r"\1\\\2", _MARKUP.sub(r"\\\g<0>", printable(words).strip()))
    return _LINKED.sub(r"\g<0>&#8288;", escaped)


def table(rows: Sequence[Sequence[str]], *, left: int = 1) -> str:
    """The first row holds the headings. The first `left` columns are aligned left."""
    head, *body = ([*map(text, row)] for row in rows)
    rule = ["---" if column < left else "--:" for column in range(len(head))]
    return "\n".join(f"| {' | '.join(row)} |" for row in (head, rule, *body))


def bullets(lines: Iterable[str]) -> str:
    return "\n".join(f"- {text(line)}" for line in lines)


def document(blocks: Iterable[str]) -> str:
    return "\n\n".join(filter(None, blocks)) + "\n"
