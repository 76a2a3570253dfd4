"""The check for a selected value on the edge of its grid, where the score was still improving."""

from collections.abc import Sequence

import numpy as np
from pydantic import ValidationError

from engine.data.task_data import TaskData
from engine.fitting.candidates import Candidate
from engine.fitting.search import Search, to_error
from engine.fitting.selected_models import SearchResult
from engine.schema import Finding

_MIN_CLEAR_GAIN, _MIN_GROWING_GAIN = 0.02, 0.01
_FEATURE_COUNT_PARAMS = ("first_features", "top_features", "forward_features")


def _can_extend_grid(data: TaskData, candidate: Candidate, name: str, direction: int) -> bool:
    """Return whether the parameter `name` of `candidate` is still valid one step further in `direction`."""
    value = getattr(candidate.params, name)
    next_value = value + direction if isinstance(value, int) else value * (1 + direction / 100)
    if next_value == value or (name in _FEATURE_COUNT_PARAMS and next_value > len(data.inputs.features)):
        return False
    try:
        type(candidate.params).model_validate(dict(candidate.params) | {name: next_value})
    except ValidationError:
        return False
    return True


def _is_improving(errors: Sequence[float], standard_error: float) -> bool:
    """Return whether `errors`, the minimum error at each value from the edge inward, still fall toward the edge."""
    gain, earlier = errors[1] - errors[0], errors[2] - errors[1]
    if not 0 < gain < np.inf:
        return False
    is_clear = gain >= _MIN_CLEAR_GAIN * errors[1] and gain >= standard_error / 2
    return is_clear or (
        gain >= _MIN_GROWING_GAIN * errors[1] and gain >= standard_error / 4 and gain > 3 * earlier > 0
    )


def check_grid_edge(data: TaskData, search: Search, search_result: SearchResult) -> list[Finding]:
    scores, best_index = search_result.candidate_scores, search_result.best_candidate
    if scores is None or search.race:  # A race scores only part of each grid.
        return []
    selected, findings = search.candidates[best_index], []
    errors = np.nan_to_num(to_error(search.metric, scores.values), nan=np.inf).tolist()
    standard_error = scores.standard_errors[best_index]
    candidate_errors = [
        (vars(candidate.params), error)
        for candidate, error in zip(search.candidates, errors, strict=True)
        if candidate.model_index == selected.model_index
    ]
    for name, value in vars(selected.params).items():
        if type(value) not in (int, float):
            continue
        min_errors: dict[float, float] = {}
        for params, error in candidate_errors:
            # A value that is not a number, such as a depth of None, stands for "no limit".
            key = params[name] if type(params[name]) in (int, float) else np.inf
            min_errors[key] = min(error, min_errors.get(key, np.inf))
        if len(min_errors) < 3 or value not in (min(min_errors), max(min_errors)):
            continue
        direction = 1 if value == max(min_errors) else -1
        errors_from_edge = [min_errors[key] for key in sorted(min_errors, reverse=direction > 0)]
        if _is_improving(errors_from_edge, float(np.nan_to_num(standard_error))) and _can_extend_grid(
            data, selected, name, direction
        ):
            end, comparative = ("largest", "larger") if direction > 0 else ("smallest", "smaller")
            message = (
                f"The chosen {name} of {selected.learner.name}, {value:g}, is the {end} in its grid, and "
                f"{search.metric.name} was still improving there. Add {comparative} values to the grid."
            )
            findings.append(Finding(code="grid_edge", message=message))
    return findings
