"""A free-text column and the terms of each of its values. Nothing here is fitted to the rows."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Self

import numpy as np

from engine.data.words import split_words
from engine.runtime.arrays import Floats, Ints
from engine.runtime.memo import Memo
from engine.schema import Label
from engine.table import MISSING_CODE, Column

NO_WORD = -1


@dataclass(frozen=True, eq=False)
class Corpus:
    """Term frequencies of each distinct text, in CSR layout. A term is a word or a bigram.

    Words and terms are sorted, so the relative order of any subset does not depend on which others occur.
    The last document is empty, and represents a missing value.
    """

    words: list[str]
    word_indices: dict[str, int]
    keys: Ints
    """The ascending key of each term, from `compute_term_keys`."""
    starts: Ints
    """The CSR offsets of each document in `terms` and `frequencies`."""
    terms: Ints
    frequencies: Floats
    """Sublinear term frequencies: 1 + log(count)."""

    @classmethod
    def from_texts(cls, texts: Sequence[Label]) -> Self:
        first_seen_indices: dict[str, int] = defaultdict(count().__next__)
        document_words = [
            np.fromiter(map(first_seen_indices.__getitem__, split_words(text)), np.int32)
            for text in (*texts, "")
        ]
        words = sorted(first_seen_indices)
        word_indices = {word: index for index, word in enumerate(words)}
        tokens = np.fromiter(map(word_indices.__getitem__, first_seen_indices), np.int64)[
            np.concatenate(document_words)
        ]
        documents = np.repeat(
            np.arange(len(document_words)), [len(tokens_of_document) for tokens_of_document in document_words]
        )
        bigram_starts = np.flatnonzero(documents[1:] == documents[:-1])
        unigram_keys = compute_term_keys(tokens, NO_WORD, len(words))
        bigram_keys = compute_term_keys(tokens[bigram_starts], tokens[bigram_starts + 1], len(words))
        keys, terms = np.unique(np.append(unigram_keys, bigram_keys), return_inverse=True)
        term_count = max(len(keys), 1)
        entries, counts = np.unique(
            np.append(documents, documents[bigram_starts]) * term_count + terms, return_counts=True
        )
        starts = np.searchsorted(entries, np.arange(len(document_words) + 1) * term_count)
        return cls(
            words, word_indices, keys, starts, (entries % term_count).astype(np.int32), 1 + np.log(counts)
        )

    def get_term_words(self, terms: Ints) -> Ints:
        """Return (terms, 2) word indices of `terms`. The second is `NO_WORD` for a single word."""
        first, second = np.divmod(self.keys[terms], len(self.words) + 1)
        return np.column_stack([first, second - 1])


def compute_term_keys(first: Ints, second: Ints | int, n_words: int) -> Ints:
    """Return one integer key for each term whose word indices are `first` and `second`."""
    return np.asarray(first * (n_words + 1) + (second + 1))


@dataclass(frozen=True, eq=False)
class TextColumn:
    """The values of a text column. Row subsets share one corpus, which is built on first use."""

    distinct: Sequence[Label]
    documents: Ints
    """For each row, the index of its text in `distinct`, or `len(distinct)` for a missing value."""
    _memo: Memo = field(default_factory=Memo)

    @classmethod
    def from_column(cls, column: Column) -> Self:
        """Return the texts of `column`, which may have any type, since new rows may hold only numbers."""
        is_present = ~column.missing
        distinct, inverse = np.unique(column.values[is_present], return_inverse=True)
        documents = np.full(len(is_present), len(distinct))
        documents[is_present] = inverse
        return cls(column.to_labels(distinct), documents)

    def take(self, rows: Ints) -> Self:
        return replace(self, documents=self.documents[rows])

    @property
    def corpus(self) -> Corpus:
        return self._memo.get("corpus", lambda: Corpus.from_texts(self.distinct))

    @property
    def terms_per_row(self) -> float:
        """An estimate that avoids building the corpus: one word and one bigram per six bytes."""
        sample = self.distinct[:: len(self.distinct) // 50 + 1]
        return sum(len(str(text).encode(errors="replace")) for text in sample) / max(3 * len(sample), 1)

    @property
    def presence_codes(self) -> Ints:
        """Category codes that only indicate whether each row has a text."""
        return np.where(self.documents < len(self.distinct), 0, MISSING_CODE).astype(np.int32)
