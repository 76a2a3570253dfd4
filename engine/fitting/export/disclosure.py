"""The warning of an export that contains training rows."""

from engine.fitting.model import FinalModel


def get_training_rows_warning(model: FinalModel) -> str | None:
    """Return a warning that names the learners of `model` that store training rows, or None if none does."""
    candidates = (member.candidate for member in model.members)
    names = {
        candidate.learner.name
        for candidate in candidates
        if candidate.learner.stores_training_rows(candidate.params)
    }
    if not names:
        return None
    return (
        f"This export contains training rows, stored by {' and '.join(sorted(names))}. Share it only with people "
        "who may read the dataset, or run the default search again: its exports contain none."
    )
