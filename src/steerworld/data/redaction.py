"""Replaces secrets and personal details with stand-ins (pseudonyms).

A stand-in is a keyed hash of the text that it replaces. So the same text gets the same stand-in in logs and in tables,
no lookup table grows in memory, and nobody can test a guess without the key.
"""

import hmac
import json
import os
import re
import secrets
import string
from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import date, timedelta
from typing import Literal

from steerworld.core.types import Json
from steerworld.core.values import field_of, leaves, parsed

Level = Literal["none", "secrets", "personal"]
KEY = "STEERWORLD_REDACTION_KEY"

_START = r"(?:(?<![\w.+-])|(?<=\\[nrt]))"
_SECRET_NAME = (
    r"(?:api[_-]?key|secret(?:[_-]?(?:access[_-]?)?key)?|passw(?:or)?d|passphrase|private[_-]?key|access[_-]?key"
    r"|(?<!page_)(?<!page)(?<!next_)(?<!next)token)"
)
_PERSONAL_NAME = (
    r"(?:(?:first|last|middle|full|given|family|customer)[_-]?name|surname|dob|date_of_birth|birth_?date|ssn"
    r"|(?:street_?)?address(?:_?(?:line)?_?\d)?|street|zip(?:_?code)?|post(?:al)?_?code|phone(?:_?number)?"
    r"|passport(?:_?number)?|last_four)"
)
_QUOTED = r"""\\*["']?\s{0,3}[:=]\s{0,3}\\*["']((?<=")[^"\\\n]{1,512}(?=\\*")|(?<=')[^'\\\n]{1,512}(?=\\*'))"""
_VENDOR_TOKENS = (
    r"[sr]k[-_](?:live_|test_|ant-|proj-)[\w-]{16,}|sk-[\w-]{20,}|gh[pousr]_\w{30,}|github_pat_\w{30,}|glpat-[\w-]{20,}"
    r"|xox[abeprs]-[\w-]{10,}|hf_[A-Za-z0-9]{30,}|npm_[A-Za-z0-9]{30,}|AIza[\w-]{35}|A[KS]IA[A-Z0-9]{16}"
    r"|eyJ[\w-]{8,4096}\.[\w-]{8,8192}\.[\w-]{8,}"
)
_VENDOR_HINTS = "sk- k_live k_test ghp_ gho_ ghu_ ghs_ ghr_ github_pat_ glpat- xox hf_ npm_ aiza akia asia eyj"
_NAME_HINTS = "key secret passw passphrase token"
_PRIVATE_KEY = r'(-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----(?:[^-"]|-(?!----)){0,16384}(?:-----END [A-Z ]{0,32}-----)?)'
_SECRETS = (
    (_VENDOR_HINTS, re.compile(rf"{_START}({_VENDOR_TOKENS})")),
    ("private", re.compile(_PRIVATE_KEY)),
    ("bearer basic", re.compile(r"(?:Bearer|Basic) (?=[\w.~+/-]{0,512}[\d=])([\w.~+/-]{12,}=*)")),
    ("://", re.compile(r"""://[^\s:/@"']{0,128}:([^\s/@"'\\]{1,256})@""")),
    (_NAME_HINTS, re.compile(_SECRET_NAME + _QUOTED, re.IGNORECASE)),
    (_NAME_HINTS, re.compile(rf"{_SECRET_NAME}(?:=|: )(?=[\w.+/!-]{{0,512}}\d)([\w.+/!-]{{7,}}\w)", re.IGNORECASE)),
)
_PERSONAL = {
    "email": re.compile(rf"{_START}([\w.+-]{{1,64}}@[\w-]{{1,63}}(?:\.[\w-]{{1,63}}){{0,6}}\.[A-Za-z]{{2,24}})"),
    "phone": re.compile(
        rf"{_START}((?:\+\d{{1,3}}[ -]?)?(?:\(\d{{3}}\) ?|\d{{3}}[ .-])\d{{3}}[ .-]\d{{4}}|\+\d{{9,14}})\b"
    ),
    "card": re.compile(rf"{_START}([2-6]\d{{3}}(?:[ -]?\d{{4}}){{3}}|3[47]\d\d[ -]?\d{{6}}[ -]?\d{{5}})\b"),
    "number": re.compile(rf"{_START}(\d{{3}}-\d\d-\d{{4}})\b"),
    "detail": re.compile(rf"(?<![A-Za-z]){_PERSONAL_NAME}{_QUOTED}", re.IGNORECASE),
}
_FIELDS = {
    "secret": re.compile(f".*{_SECRET_NAME}", re.IGNORECASE),
    "detail": re.compile(_PERSONAL_NAME, re.IGNORECASE),
}
_NO_FIELD = r'(?!(?<=")[A-Za-z_]{1,32}\\*":)'
_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_STAND_IN = "REDACTED-"


def is_secret_field(name: str) -> bool:
    return _FIELDS["secret"].fullmatch(name) is not None


def is_stand_in(value: Json) -> bool:
    """Return whether the value holds a redacted secret. Stand-ins made under different keys cannot be compared."""
    return isinstance(value, str) and _STAND_IN in value


def _spellings(text: str) -> list[str]:
    """Return the text as it is, and as it is escaped inside JSON, with and without `ensure_ascii`."""
    return [text, json.dumps(text)[1:-1], json.dumps(text, ensure_ascii=False)[1:-1]]


def _luhn(number: str) -> bool:
    """Return whether the number passes the Luhn checksum of payment cards."""
    digits = [int(digit) for digit in reversed(number) if digit.isdigit()]
    return sum(sum(divmod(digit * (1 + place % 2), 10)) for place, digit in enumerate(digits)) % 10 == 0


class Redactor:
    """A callable that redacts JSON values, and counts what it replaces by kind.

    If `STEERWORLD_REDACTION_KEY` is not set, it uses a random key, and its stand-ins then match those of no other run.
    """

    def __init__(self, level: Level) -> None:
        self._level, self._key = level, os.fsencode(os.environ.get(KEY, "")) or secrets.token_bytes(32)
        self.counts = Counter[str]()

    def _stand_in(self, kind: str, text: str) -> str:
        """Return the replacement for a text. Apart from secrets, it keeps the form of the original."""
        digest = hmac.digest(self._key, text.encode("utf-8", "replace"), "sha512")
        if kind in ("secret", "email"):
            return _STAND_IN + digest[:8].hex() if kind == "secret" else f"{digest[:6].hex()}@example.com"
        if _DATE.fullmatch(text):
            return str(date(1940, 1, 1) + timedelta(int.from_bytes(digest[:4]) % 24_000))
        alphabets = (
            "123456789" if c.isdigit() else string.ascii_uppercase if c.isupper() else string.ascii_lowercase
            for c in text
        )
        return "".join(
            letters[digest[place % len(digest)] % len(letters)] if old.isalnum() else old
            for place, (old, letters) in enumerate(zip(text, alphabets, strict=True))
        )

    def _find_by_field(self, value: Json) -> Iterator[tuple[str, str]]:
        """Yield each text whose field name marks it as sensitive, with its kind. Embedded JSON is searched too."""
        personal = self._level == "personal"
        for trail, leaf in leaves(value):
            if isinstance(leaf, str):
                kinds = (kind for kind, name in _FIELDS.items() if name.fullmatch(field_of(trail)))
                yield from ((leaf, kind) for kind in kinds if personal or kind == "secret")
                inner = leaf.lower() if leaf.startswith(("{", "[")) else ""
                if inner and (personal or any(hint in inner for hint in _NAME_HINTS.split())):
                    yield from self._find_by_field(parsed(leaf))

    def _find(self, value: Json) -> Iterator[tuple[str, str]]:
        """Yield each sensitive text with its kind, whether found by a pattern or by the name of its field."""
        yield from self._find_by_field(value)
        texts = [(leaf, leaf.lower()) for _, leaf in leaves(value) if isinstance(leaf, str)]
        whole = "\0\n".join(text for text, _ in texts)
        lower = whole.lower()
        for hints, pattern in _SECRETS:
            if seen := [hint for hint in hints.split() if hint in lower]:  # Far quicker than the pattern.
                hinted = (text for text, lowered in texts if any(map(lowered.__contains__, seen)))
                yield from ((secret, "secret") for text in hinted for secret in pattern.findall(text))
        for kind, pattern in _PERSONAL.items() if self._level == "personal" else ():
            yield from ((text, kind) for text in pattern.findall(whole) if kind != "card" or _luhn(text))

    def __call__(self, value: Json) -> Json:
        """Return the value with each sensitive text replaced wherever it is a whole word, except in field names."""
        found: dict[str, str] = {}
        for text, kind in self._find(value) if self._level != "none" else ():
            # A short secret would turn common words into stand-ins, and it may be only a placeholder.
            if len(text.strip()) >= (4 if kind == "secret" else 2) and not text.startswith(_STAND_IN):
                found.setdefault(text, kind)
        if not found:
            return value
        self.counts.update(found.values())
        stand_ins = {
            old: new
            for text, kind in found.items()
            for old, new in zip(_spellings(text), _spellings(self._stand_in(kind, text)), strict=True)
        }
        pattern = re.compile(rf"(?:(?<!\w)|(?<=\\[nrt])){_NO_FIELD}(?:{_alternation(stand_ins)})(?!\w)")

        def replaced(part: Json) -> Json:
            if isinstance(part, dict):
                return {key if key.isidentifier() else replaced(key): replaced(item) for key, item in part.items()}
            if isinstance(part, list):
                return [replaced(item) for item in part]
            if not isinstance(part, str) or (len(part) > len(stand_ins) and not any(map(part.__contains__, stand_ins))):
                return part  # On long text, that is far quicker than the pattern.
            return pattern.sub(lambda one: stand_ins[one[0]], part)

        return replaced(value)


def _alternation(texts: Iterable[str]) -> str:
    """Return a regular expression that matches any of the texts, trying the longest first."""
    return "|".join(map(re.escape, sorted(texts, key=len, reverse=True)))
