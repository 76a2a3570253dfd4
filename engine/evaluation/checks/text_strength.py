"""How well a free-text column predicts the target alone."""

from typing import Any

import numpy as np

from engine.data.texts import Corpus, TextColumn
from engine.runtime.arrays import Bools, Floats, Ints

MAX_TEXT_ROW_COUNT = 1000
_EDGE_CHARACTER_COUNT = 500
_FOLD_COUNT = 3
_MAX_CANDIDATE_COUNT, _MAX_TERM_COUNT = 200, 40
_PENALTY = 0.5


def predict_from_text(texts: TextColumn, rows: Ints, targets: Floats) -> Floats:
    """Return out-of-fold predictions of `targets` (rows, outputs) from `texts` at `rows`, which are in random order.

    They come from the better of two models: one of a few decisive terms, and one of many weak terms.
    """
    from scipy.sparse import csr_array

    documents, document_indices = np.unique(texts.documents[rows], return_inverse=True)
    corpus = Corpus.from_texts([_get_excerpt(texts, document) for document in documents.tolist()])
    shape = len(corpus.starts) - 1, len(corpus.keys)
    presence = csr_array((np.ones(len(corpus.terms)), corpus.terms, corpus.starts), shape)[document_indices]
    presence = presence[:, np.flatnonzero(presence.sum(axis=0) > 1)]
    kernel = _compute_tf_idf_kernel(presence)
    predictions = np.zeros((2, *targets.shape))
    for fold in range(_FOLD_COUNT) if presence.nnz else ():
        train = np.arange(len(rows)) % _FOLD_COUNT != fold
        means = targets[train].mean(axis=0)
        residuals = targets[train] - means
        system = kernel[np.ix_(train, train)] + _PENALTY * np.eye(len(residuals))
        predictions[0, ~train] = means + kernel[np.ix_(~train, train)] @ np.linalg.solve(system, residuals)
        predictions[1, ~train] = means + _predict_from_selected_terms(presence, train, residuals)
    predictions = predictions.clip(targets.min(axis=0), targets.max(axis=0))
    return np.asarray(predictions[np.square(predictions - targets).sum(axis=(1, 2)).argmin()])


def _compute_tf_idf_kernel(presence: Any) -> Floats:
    """Return the cosine similarities of the rows of `presence`, with terms weighted by inverse document frequency."""
    weighted = presence.multiply(1 + np.log(presence.shape[0] / presence.sum(axis=0))).tocsr()
    products = (weighted @ weighted.T).toarray()
    norms = np.sqrt(np.maximum(products.diagonal(), 1))
    return np.asarray(products / norms / norms[:, None])


def _predict_from_selected_terms(presence: Any, train: Bools, residuals: Floats) -> Floats:
    """Return predictions for the rows outside `train`, by forward selection of terms on the centered `residuals`."""
    row_count, training_presence = len(residuals), presence[np.flatnonzero(train)]
    counts = training_presence.sum(axis=0)
    gains = np.square(training_presence.T @ residuals).sum(axis=1) / (counts * (1 - counts / row_count) + 1)
    candidates = np.argsort(-gains, kind="stable")[:_MAX_CANDIDATE_COUNT]
    x = presence[:, candidates].toarray() - counts[candidates] / row_count
    train_x, test_x = x[train], x[~train]
    predictions = np.zeros((len(test_x), residuals.shape[1]))
    for _ in range(_MAX_TERM_COUNT):
        squared_norms = np.maximum(np.einsum("ij,ij->j", train_x, train_x), 1e-6)
        coefficients = train_x.T @ residuals / squared_norms[:, None]
        gains = np.square(coefficients).sum(axis=1) * squared_norms
        best = int(gains.argmax())
        # The best of m unrelated terms gains about 2 log m times the residual variance.
        if gains[best] <= 2 * np.log(1 + len(counts)) * np.square(residuals).sum() / row_count + 1e-9:
            break
        predictions += np.outer(test_x[:, best], coefficients[best])
        residuals = residuals - np.outer(train_x[:, best], coefficients[best])
        projections = train_x[:, best] @ train_x / squared_norms[best]
        train_x -= np.outer(train_x[:, best], projections)
        test_x -= np.outer(test_x[:, best], projections)
    return predictions


def _get_excerpt(texts: TextColumn, document: int) -> str:
    """Return a document, or the start and the end of a long one. A missing value is empty."""
    text = str(texts.distinct[document]) if document < len(texts.distinct) else ""
    if len(text) <= 2 * _EDGE_CHARACTER_COUNT:
        return text
    return f"{text[:_EDGE_CHARACTER_COUNT]} {text[-_EDGE_CHARACTER_COUNT:]}"
