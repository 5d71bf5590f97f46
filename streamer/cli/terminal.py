"""Writes to the terminal, so that text from records can never act on it."""

import sys


def printable(text: str) -> str:
    r"""Spell out control characters.

    >>> print(printable("temp\x1b[2J"))
    temp\x1b[2J
    """
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def say(message: str) -> None:
    """Tell the user something, on standard error."""
    print(printable(message), file=sys.stderr)
