"""How a fitted model uses each feature, for its description."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np
from pydantic import Field

from engine.features.encoders.calendar import CalendarEncoder
from engine.features.transform import Transform
from engine.schema import Response, optional


class FeatureUse(Response):
    feature: str
    used_as: list[str] = Field(examples=[["number", "calendar"]])
    """Any of `number`, `levels`, `calendar`, `gap_indicator`, `trend`, `splines`, `ranks`, `sparse_levels`,
    `target_means`, `tf_idf` and `text_scores`. Empty where no column comes from it."""
    n_columns: int
    """The number of columns derived from it, before polynomial expansion. In a blend, the members' maximum."""
    calendar_parts: list[str] | None = optional()
    """Any of `hour`, `weekday`, `day_of_month`, `month` and `day_of_year`."""


def describe_feature_uses(transforms: Sequence[Transform]) -> list[FeatureUse]:
    """Return the use of each feature, in order, given the `transforms` of one model's members."""
    features = transforms[0].features
    is_categorical = np.array([feature.is_categorical for feature in features], dtype=bool)
    encodings: dict[int, dict[str, None]] = defaultdict(dict)
    parts: dict[int, dict[str, None]] = defaultdict(dict)
    max_column_counts: Counter[int] = Counter()
    for transform in transforms:
        categories = np.flatnonzero(is_categorical)[transform.categorical_indices]
        sources = [("number", np.flatnonzero(~is_categorical)[transform.numeric_indices])]
        sources.append(("levels", categories[transform.category_of_column[transform.n_numeric_columns :]]))
        for encoded in (transform.dense_encoders, transform.sparse_encoders):
            encoder_indices, source_features = encoded.encoder_indices, encoded.source_features
            for encoder_index, encoder in enumerate(encoded.encoders):
                sources.append((encoder.name, source_features[encoder_indices == encoder_index]))
                if isinstance(encoder, CalendarEncoder) and encoder_index in encoder_indices:
                    parts[int(encoder.features[0])][encoder.part] = None
        column_counts: Counter[int] = Counter()
        for encoding, source_indices in sources:
            column_counts.update(source_indices.tolist())
            for feature in np.unique(source_indices).tolist():
                encodings[feature][encoding] = None
        max_column_counts |= column_counts
    return [
        FeatureUse(
            feature=feature.name,
            used_as=[*encodings[index]],
            n_columns=max_column_counts[index],
            calendar_parts=[*parts[index]] or None,
        )
        for index, feature in enumerate(features)
    ]
