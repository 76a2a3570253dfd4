"""Explicit keys for the fields that a stored model holds, so that renaming a field never changes the format.

A dataclass or named tuple declares each field as `Annotated[Floats, Key("fills")]`.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar, get_origin, get_type_hints

import numpy as np

from engine.runtime.arrays import Array


@dataclass(frozen=True)
class Key:
    """A field's key in stored models and in the JSON export. Changing one needs an upgrade step on reading."""

    value: str | None


NO_KEY = Key(None)
"""Marks a field that `dump_fields` and `load_fields` leave to the field's class."""


@cache
def _get_keys(record_type: type) -> dict[str, str]:
    """Return the key of each stored field of `record_type`, by attribute name."""
    keys = {}
    for name, hint in get_type_hints(record_type, include_extras=True).items():
        if get_origin(hint) is ClassVar:
            continue
        match getattr(hint, "__metadata__", ()):
            case [Key(str(key))]:
                keys[name] = key
            case [Key(None)]:
                pass
            case _:
                raise TypeError(f"{record_type.__name__}.{name} must be annotated with one Key, or NO_KEY.")
    return keys


def dump_fields(record: object) -> dict[str, Array]:
    """Return the stored fields of `record` as arrays, by key."""
    record_type: type = type(record)
    return {key: np.asarray(getattr(record, name)) for name, key in _get_keys(record_type).items()}


def load_fields(record_type: type, arrays: Mapping[str, Array]) -> dict[str, Any]:
    """Return the keyword arguments of `record_type` from `arrays`, with 0-d arrays as Python scalars.

    Raise `KeyError` for an absent key, even if its field has a default.
    """
    return {
        name: arrays[key] if arrays[key].ndim else arrays[key].item()
        for name, key in _get_keys(record_type).items()
    }
