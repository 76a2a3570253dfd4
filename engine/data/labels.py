"""Matching of equivalent class labels, and detection of the affirmative label."""

import re
from collections.abc import Sequence

from engine.schema import Label
from engine.table import to_label_key

YES_NO_PAIRS: list[tuple[Label, Label]] = [(1, 0), (True, False), ("yes", "no")]
_OTHER_YES_NO_PAIRS = {
    *(("y", "n"), ("t", "f"), ("+", "-"), ("present", "absent")),
    *(("ja", "nein"), ("oui", "non"), ("si", "no"), ("sí", "no"), ("да", "нет"), ("是", "否")),
}
_NEGATION = re.compile(r"(not|non|no)[ _.-]?")


def _is_negation(negative: str, positive: str) -> bool:
    """Return whether `negative` negates `positive`, as `not spam` negates `spam`."""
    prefix = _NEGATION.match(negative)
    return (
        (positive, negative) in _OTHER_YES_NO_PAIRS
        or negative in (positive.replace("positive", "negative"), positive.replace("pos", "neg"))
        or (prefix is not None and negative[prefix.end() :] == positive)
    )


def find_affirmative_index(classes: Sequence[Label]) -> int | None:
    """Return the index of the affirmative label among two `classes`, or None if there is no unique one."""
    keys = [to_label_key(label) for label in classes]
    if all(isinstance(key, float) and key > 0 for key in keys):
        return None  # Beside 2, the label 1 is only an ordinal code.
    matches = [
        index for index, key in enumerate(keys) if any(key == to_label_key(yes) for yes, _ in YES_NO_PAIRS)
    ]
    matches = matches or [index for index in (0, 1) if _is_negation(str(keys[1 - index]), str(keys[index]))]
    return matches[0] if len(matches) == 1 else None


def find_class_indices(labels: Sequence[Label], classes: Sequence[Label]) -> list[int]:
    """Return the index in `classes` of each of `labels`, or -1. Case and the spelling of yes and no are ignored."""
    index_by_key = {to_label_key(label): index for index, label in enumerate(classes)}
    if any(index_by_key.keys() == set(map(to_label_key, pair)) for pair in YES_NO_PAIRS):
        yes_index = find_affirmative_index(classes) or 0
        index_by_key = {
            to_label_key(label): abs(pair_index - yes_index)
            for pair in YES_NO_PAIRS
            for pair_index, label in enumerate(pair)
        }
    index_by_label = {label: index for index, label in enumerate(classes) if isinstance(label, str)}
    return [index_by_label.get(str(label), index_by_key.get(to_label_key(label), -1)) for label in labels]
