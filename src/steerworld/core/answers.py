"""Finds a task's required answer in a message to the customer."""

import re
from decimal import Decimal

_NUMBER = r"(?:\d{1,3}(?:,\d{3})+|\d+)(?:\.\d+)?"
_ANSWER = re.compile(rf"([-\u2212]?)[$\u20ac\u00a3]?({_NUMBER})")
# A number that is part of a time, a date, a range, a version or an ID is not an amount.
_IN_TEXT = re.compile(rf"(?<![\w.\-\u2212])(?<!\d[,:/])([-\u2212]?)[$\u20ac\u00a3]?({_NUMBER})(?!\w|[.,:/-]\d)")
_UNSPACED = re.compile(r"(?![\u4e07\u4ebf\u5343\u767e])[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]")
"""A letter of a script that need not put a space beside a word, other than one that multiplies a number."""


def _value(sign: str, digits: str) -> Decimal:
    return Decimal(digits.replace(",", "")) * (-1 if sign else 1)


def says(message: str, answer: str) -> bool:
    """Return whether the message gives the answer: a number by its value, and other text as whole words in any case."""
    message, answer = (" ".join(_UNSPACED.sub(r" \g<0> ", one).split()) for one in (message, answer))
    if number := _ANSWER.fullmatch(answer.strip()):
        return _value(*number.groups()) in {_value(*found) for found in _IN_TEXT.findall(message)}
    return says_as_text(message, answer)


def says_as_text(message: str, answer: str) -> bool:
    """Return whether the message has the answer as whole words, which is all that format 1 asks of a number too."""
    text, wanted = (re.sub(r"(?<=\d),(?=\d{3})", "", one).casefold() for one in (message, answer.strip()))
    return re.search(rf"(?<!\w)(?<!\d\.){re.escape(wanted)}(?!\w)(?!\.\d*[1-9])", text) is not None
