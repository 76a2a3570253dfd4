"""The resampling spec."""

from typing import Annotated, Any, Literal

from pydantic import Field

from engine.errors import InputError
from engine.schema import Label, Request, optional

Method = Literal[
    "kfold",
    "leave_one_out",
    "holdout",
    "subsample",
    "time_series",
    "predefined",
    "bootstrap",
    "remaining_folds",
]

_FIELDS_BY_METHOD: dict[Method, tuple[str, ...]] = {
    "kfold": ("k", "repeats", "shuffle", "stratify"),
    "leave_one_out": (),
    "holdout": ("test_fraction", "repeats", "shuffle", "stratify"),
    "subsample": ("test_fraction", "repeats", "shuffle", "stratify"),
    "time_series": ("k", "gap", "horizon", "window"),
    "predefined": ("column", "test_value"),
    "bootstrap": ("repeats",),
    "remaining_folds": (),
}

Count = Annotated[int, Field(ge=1, le=10**9)]


class Resampling(Request):
    """Which rows train and which test. A group is never on both sides of a split. Without groups, nor is a time."""

    method: Method | None = optional()
    """Default: `time_series` where `time` is set, else `kfold`. `remaining_folds` is for `inner` only."""
    k: Count | None = optional()
    """The number of folds: 10 for `kfold` and 5 for `time_series` (3 with `group`), or fewer
    where the data cannot fill them."""
    repeats: Count | None = optional()
    """1 for `kfold` and `holdout`, 10 for `subsample`, 100 for `bootstrap`."""
    shuffle: bool | None = optional()
    """On, unless `time` is set. When off, folds are consecutive rows and a holdout is the last rows."""
    stratify: bool | None = optional()
    """Keep the class proportions in every fold. On for classification."""
    test_fraction: Annotated[float, Field(gt=0, lt=1)] | None = optional()
    """0.25 for `holdout`, 0.1 for `subsample`."""
    gap: Annotated[int, Field(ge=0, le=10**9)] | None = optional()
    """Distinct times excluded between training and test."""
    horizon: Count | None = optional()
    """Distinct times in each test set. Default: the number of times over k + 1."""
    window: Count | None = optional()
    """The maximum number of distinct times to train on. Default: all the earlier ones."""
    column: str | None = optional()
    """For `predefined`: each of this column's values is left out in turn."""
    test_value: Label | None = optional()
    """For `predefined`: leave out only this value."""

    def with_method(self, method: Method, field: str, **defaults: Any) -> Resampling:
        """Return this spec with `method` and `defaults`. Raise `InputError` for a field that `method` does not take."""
        given = self.model_dump()
        given.pop("method", None)
        for name in sorted(given.keys() - set(_FIELDS_BY_METHOD[method])):
            allowed_fields = ", ".join(_FIELDS_BY_METHOD[method]) or "no other field"
            raise InputError(
                f"{field}.{name} does not apply to the method {method}, which takes {allowed_fields}."
            )
        method_defaults = {
            name: value for name, value in defaults.items() if name in _FIELDS_BY_METHOD[method]
        }
        return Resampling(method=method, **(method_defaults | given))
