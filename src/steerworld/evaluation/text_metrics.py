"""Overlap and variety of texts. Each is defined as in its reference package, and tested against that."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from statistics import fmean

from rapidfuzz.distance import LCSseq

_SMOOTHING = 0.1


def rouge_l(real: str, predicted: str) -> float:
    """The F-measure of rouge-score, which sees only ASCII letters and digits."""
    first, second = (re.findall("[a-z0-9]+", text.lower()) for text in (real, predicted))
    return 2 * LCSseq.similarity(first, second) / (len(first) + len(second)) if first and second else 0.0


def _grams(words: Sequence[str], size: int) -> Counter[tuple[str, ...]]:
    return Counter(tuple(words[at : at + size]) for at in range(len(words) - size + 1))


def bleu(references: Sequence[str], predicted: str, order: int) -> float:
    """NLTK's sentence BLEU over words split at spaces, with its first method of smoothing."""
    words, others, logs = predicted.split(), [text.split() for text in references], []
    for size in range(1, order + 1):
        grams, most = _grams(words, size), Counter[tuple[str, ...]]()
        for other in others:
            most |= _grams(other, size)
        if not (hits := (grams & most).total()) and size == 1:
            return 0.0
        logs.append(math.log((hits or _SMOOTHING) / max(1, grams.total())))
    nearest = min(map(len, others), key=lambda length: (abs(length - len(words)), length))
    return math.exp(min(0.0, 1 - nearest / len(words)) + fmean(logs))


def self_bleu(texts: Sequence[str]) -> float:
    """The mean BLEU-4 of each text against the others. Lower is more varied."""
    return fmean(bleu([*texts[:n], *texts[n + 1 :]], text, 4) for n, text in enumerate(texts))


def distinct_n(texts: Sequence[str], size: int) -> float | None:
    """The share of the texts' word n-grams that are distinct. None if they have none."""
    grams = sum((_grams(text.split(), size) for text in texts), Counter[tuple[str, ...]]())
    return len(grams) / grams.total() if grams else None
