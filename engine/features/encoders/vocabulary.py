"""TF-IDF of words and bigrams, with the terms and their weights fitted on the training rows only."""

from dataclasses import dataclass
from functools import cached_property
from itertools import repeat
from typing import Annotated, Any

import numpy as np

from engine.data.raw_features import RawFeatures
from engine.data.texts import NO_WORD, Corpus, compute_term_keys
from engine.features.encoders.base import Encoder
from engine.features.training import TrainingRows
from engine.runtime.arrays import Array, Floats, Ints
from engine.runtime.stored_keys import Key

MAX_TERMS = 2**16
_MIN_DOCUMENT_FREQUENCY = 2


@dataclass(frozen=True, eq=False)
class VocabularyEncoder(Encoder):
    """Base of the encoders of one text column. A term's weight is (1 + log count) x `idf`, in a row of unit norm."""

    words: Annotated[Array, Key("words")]
    """UTF-8 bytes, with a space between words."""
    terms: Annotated[Ints, Key("terms")]
    """(terms, 2): each term's first word, and its second or -1."""
    idf: Annotated[Floats, Key("idf")]

    @cached_property
    def _words(self) -> list[str]:
        return self.words.tobytes().decode().split()

    @cached_property
    def _last_lookup(self) -> dict[Corpus, Ints]:
        return {}

    def get_term_names(self) -> list[str]:
        return [
            " ".join(self._words[word] for word in term if word != NO_WORD) for term in self.terms.tolist()
        ]

    def compute_tf_idf(self, inputs: RawFeatures, rows: Ints) -> Any:
        """Return the sparse (rows, terms) TF-IDF matrix for the `rows` of `inputs`."""
        texts = inputs.texts[int(self.features[0])]
        corpus = texts.corpus
        columns = self._last_lookup.get(corpus)
        if columns is None:
            self._last_lookup.clear()
            columns = self._last_lookup[corpus] = self._map_terms_to_columns(corpus)
        return _build_tf_idf_matrix(corpus, texts.documents[rows], columns, self.idf)

    def _map_terms_to_columns(self, corpus: Corpus) -> Ints:
        """Return, for each term of `corpus`, its column or -1."""
        absent = NO_WORD - 1
        word_indices = np.array([*map(corpus.word_indices.get, self._words, repeat(absent)), NO_WORD])
        first, second = word_indices[self.terms].T
        known = np.flatnonzero((first != absent) & (second != absent))
        keys = compute_term_keys(first[known], second[known], len(corpus.words))
        term_indices = np.minimum(corpus.keys.searchsorted(keys), len(corpus.keys) - 1)
        is_found = corpus.keys[term_indices] == keys
        columns = np.full(len(corpus.keys), -1, dtype=np.int32)
        columns[term_indices[is_found]] = known[is_found]
        return columns


def fit_vocabulary(training: TrainingRows, feature: int) -> tuple[tuple[Ints, Array, Ints, Floats], Any]:
    """Return the fields of a `VocabularyEncoder` for `feature`, and the TF-IDF of the distinct training rows."""

    def fit() -> tuple[tuple[Ints, Array, Ints, Floats], Any]:
        from engine.features.encoders.kernels import count_document_frequencies

        texts = training.inputs.texts[feature]
        corpus, documents = texts.corpus, texts.documents[training.distinct_rows]
        counts = count_document_frequencies(corpus.starts, corpus.terms, documents, len(corpus.keys))
        selected_terms = np.flatnonzero(counts >= _MIN_DOCUMENT_FREQUENCY)
        if len(selected_terms) > MAX_TERMS:
            selected_terms = np.sort(
                selected_terms[np.argsort(-counts[selected_terms], kind="stable")[:MAX_TERMS]]
            )
        idf = 1 + np.log((1 + len(documents)) / (1 + counts[selected_terms]))
        terms, is_used = corpus.get_term_words(selected_terms), np.zeros(len(corpus.words) + 1, dtype=bool)
        is_used[terms] = True
        used = np.flatnonzero(is_used[:-1]).tolist()
        words = np.frombuffer(" ".join(map(corpus.words.__getitem__, used)).encode(), np.uint8)
        terms = np.append(np.cumsum(is_used[:-1]) - 1, NO_WORD)[terms].astype(np.int32)
        columns = np.full(len(counts), -1, dtype=np.int32)
        columns[selected_terms] = np.arange(len(selected_terms))
        return (np.array([feature]), words, terms, idf), _build_tf_idf_matrix(corpus, documents, columns, idf)

    return training.memo.get(("vocabulary", feature), fit)


def _build_tf_idf_matrix(corpus: Corpus, documents: Ints, column_of_term: Ints, idf: Floats) -> Any:
    from scipy.sparse import csr_array

    from engine.features.encoders.kernels import build_tf_idf_rows

    parts = build_tf_idf_rows(corpus.starts, corpus.terms, corpus.frequencies, documents, column_of_term, idf)
    return csr_array(parts, (len(documents), len(idf)))
