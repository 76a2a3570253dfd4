"""Tokenization of text in any script, and detection of free-text columns."""

import unicodedata
from collections import Counter
from collections.abc import Sequence

import numpy as np

from engine.schema import Label
from engine.table import Column

# Thai and Lao, Myanmar, Khmer, kana, and Chinese characters: scripts that put no spaces between words.
_UNSPACED_SCRIPT_RANGES = (
    (0xE00, 0xEFF),
    (0x1000, 0x109F),
    (0x1780, 0x17FF),
    (0x3040, 0x30FF),
    (0x3400, 0x9FFF),
    (0x20000, 0x3FFFF),
)
_SAMPLE_TEXT_COUNT, _SAMPLE_CHARACTER_COUNT = 400, 300
_MIN_TEXT_COUNT, _MIN_SHARED_WORD_COUNT = 20, 8
_MAX_CATEGORY_LEVELS = 200
_MIN_STOCK_ANSWER_FRACTION = 0.1


class _SpacingTable(dict[int, str]):
    """A table for `str.translate` that surrounds each word with spaces."""

    def __missing__(self, code: int) -> str:
        character = chr(code)
        category = unicodedata.category(character)
        is_in_word = category[0] in "LMN"
        if category == "So" or (
            is_in_word and any(low <= code <= high for low, high in _UNSPACED_SCRIPT_RANGES)
        ):
            self[code] = f" {character} "
        else:
            self[code] = character if is_in_word else " "
        return self[code]


_SPACING_TABLE = _SpacingTable()


def split_words(text: Label) -> list[str]:
    """Return the casefolded runs of letters, marks and digits in `text`.

    Each emoji, and each character of a script without spaces, is a word of its own.
    """
    return unicodedata.normalize("NFKC", str(text)).casefold().translate(_SPACING_TABLE).split()


def is_text(column: Column) -> bool:
    """Return True if `column`'s values, other than stock answers, seldom repeat but share words."""
    n_distinct = column.n_distinct
    if column.type != "category" or n_distinct < _MIN_TEXT_COUNT:
        return False
    n_present = _count_rows_without_stock_answers(column)
    if n_distinct <= _MAX_CATEGORY_LEVELS and 2 * n_distinct <= n_present:
        return False
    texts = _sample_word_sets(column.levels)
    counts = Counter(word for text in texts for word in text)
    shared_words = {word for word, count in counts.items() if 1 < count < len(texts)}
    mean_word_count = counts.total() / len(texts)
    # Short phrases that each occur in several rows, such as shop names, are category levels.
    min_word_count = 1.5 if 5 * n_distinct > n_present else 4
    n_sharing = sum(not shared_words.isdisjoint(text) for text in texts)
    return (
        mean_word_count >= min_word_count
        and len(shared_words) >= _MIN_SHARED_WORD_COUNT
        and 2 * n_sharing > len(texts)
    )


def _count_rows_without_stock_answers(column: Column) -> int:
    """Return the non-missing row count of `column`. A frequent level, such as "no comment", counts as one row."""
    counts = np.bincount(column.values + 1)[1:]
    return int(np.where(counts > _MIN_STOCK_ANSWER_FRACTION * counts.sum(), 1, counts).sum())


def _sample_word_sets(levels: Sequence[Label]) -> list[set[str]]:
    """Return the set of words without digits for each of a sample of `levels`."""
    sampled_levels = levels[:: -(-len(levels) // _SAMPLE_TEXT_COUNT)]
    texts = (split_words(str(level)[:_SAMPLE_CHARACTER_COUNT]) for level in sampled_levels)
    return [{word for word in text if not any(map(str.isdigit, word))} for text in texts]
