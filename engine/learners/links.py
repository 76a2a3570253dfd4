"""Link functions between a model's unbounded raw predictions and the means or probabilities that it predicts.

Arrays are shaped (..., outputs, rows). Two classes have one output, for the second class. More have one each.
"""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np

from engine.data.valid_range import ValidRange
from engine.learners.classes import softmax
from engine.runtime.arrays import Floats

_MAX_EXPONENT = 700


class Link(ABC):
    y_pred_range: ClassVar[ValidRange]
    """The range of `invert`."""

    @abstractmethod
    def apply(self, y_pred: Floats) -> Floats:
        """Return raw predictions whose inverse is `y_pred`."""

    @abstractmethod
    def invert(self, raw_prediction: Floats) -> Floats:
        """Return the means or probabilities for `raw_prediction`, which may be overwritten."""


class IdentityLink(Link):
    y_pred_range = ValidRange()

    def apply(self, y_pred: Floats) -> Floats:
        return y_pred

    def invert(self, raw_prediction: Floats) -> Floats:
        return raw_prediction


class LogLink(Link):
    y_pred_range = ValidRange(lower=0.0)

    def apply(self, y_pred: Floats) -> Floats:
        return np.log(y_pred)

    def invert(self, raw_prediction: Floats) -> Floats:
        return np.exp(raw_prediction, out=raw_prediction)


class LogitLink(Link):
    y_pred_range = ValidRange(0.0, 1.0)

    def apply(self, y_pred: Floats) -> Floats:
        return np.asarray(np.log(y_pred / (1 - y_pred)))

    def invert(self, raw_prediction: Floats) -> Floats:
        odds = raw_prediction.clip(-_MAX_EXPONENT, _MAX_EXPONENT, out=raw_prediction)
        np.exp(odds, out=odds)
        odds /= 1 + odds
        return odds


class MultinomialLogitLink(Link):
    """Adding a constant to all of a row's raw predictions does not change its probabilities."""

    y_pred_range = ValidRange(0.0, 1.0)

    def apply(self, y_pred: Floats) -> Floats:
        return np.log(y_pred)

    def invert(self, raw_prediction: Floats) -> Floats:
        softmax(raw_prediction)
        return raw_prediction
