"""The default search as one model."""

from typing import Literal

from engine.schema import Request

AUTO = "auto"
"""The value of a model's `learner`."""
JOB_TYPES_WITH_AUTO_MODELS = ("fit", "cross_validation", "compare", "learning_curve", "permutation_test")

Effort = Literal["quick", "standard", "thorough"]


class AutoParams(Request):
    effort: Effort = "standard"
    """How many models the default search tries, and how many inner splits it scores them on."""
