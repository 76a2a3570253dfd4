"""Detection of columns whose squares overflow or underflow, which would silently make the variance inf or 0."""

import numpy as np

from engine.data.raw_features import RawFeatures
from engine.features.config import PreprocessingConfig

_MAX_EXPONENT = 140


def find_magnitude_error(
    inputs: RawFeatures, config: PreprocessingConfig, is_scale_invariant: bool
) -> str | None:
    """Return an error message for the first feature too large or small for `config` and the learner, or None."""
    if is_scale_invariant and not (config.scale or config.has_selection or config.degree > 1):
        return None
    exponents = inputs.magnitudes
    # Unpenalized fits take the powers of a centered and scaled column.
    power = 1 if config.encoding == "contrasts" else config.degree
    is_used = config.get_feature_mask(len(inputs.features))[inputs.numeric_features]
    for column in np.flatnonzero(is_used & (np.abs(exponents) * power > _MAX_EXPONENT)):
        name, exponent = inputs.features[inputs.numeric_features[column]].name, exponents[column]
        problem = (
            f"{name!r} is of the order of 1e{exponent:.0f}, too {'large' if exponent > 0 else 'small'} to"
        )
        if abs(exponent) > _MAX_EXPONENT:
            return f"{problem} compute with. Rescale it, or leave it out."
        return f"{problem} raise to degree {power}. Rescale it, or lower degree."
    return None
