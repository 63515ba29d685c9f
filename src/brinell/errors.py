"""Errors that Brinell raises on purpose, and help in wording them."""

import unicodedata
from collections.abc import Sequence


class InputError(ValueError):
    """Something that the user gave is wrong. The message is one sentence that names the fix."""


def first_line(error: BaseException) -> str:
    """Shorten another library's error so that it fits inside a sentence of ours."""
    lines = str(error).strip().splitlines()
    return lines[0][:240].rstrip(".") if lines else type(error).__name__


def some(names: Sequence[object], most: int = 5) -> str:
    """List the first few, and count the rest."""
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(str, names[:most])) + rest


def printable(text: str) -> str:
    """Show control characters in a user's names, so that the terminal does not obey them."""
    return text if text.isprintable() else "".join(map(_shown, text))


def _shown(letter: str) -> str:
    """Wide and unbreakable spaces, and the joiners of Persian and Indic words, are part of a name."""
    harmless = letter.isprintable() or unicodedata.category(letter) == "Zs" or letter in "\u200c\u200d"
    return letter if harmless else repr(letter)[1:-1]
