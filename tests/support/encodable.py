"""Tables with dates, high-cardinality categories and free text."""

import numpy as np
import pandas as pd

WORDS = [
    "good",
    "bad",
    *(first + vowel + last for first in "bdfklmnprstv" for vowel in "aeiou" for last in "gz"),
]


def make_sentences(rng, count, length):
    return np.array([" ".join(words) for words in rng.choice(WORDS, (count, length))], dtype=object)


def make_encodable_table(n_rows, seed=0):
    """Return a table in which each column except `soil` contributes to `y`, whose noise has an SD of 1."""
    rng = np.random.default_rng(seed)
    day = pd.Series(np.datetime64("2020-01-01") + rng.integers(900, size=n_rows))
    shop, x, is_positive = (
        rng.integers(250, size=n_rows),
        rng.normal(size=n_rows),
        rng.random(n_rows) < 0.5,
    )
    y = (
        3 * (day.dt.day_of_week > 4)
        + 2 * np.sin(shop)
        + 2 * np.abs(x)
        + 3 * is_positive
        + rng.normal(size=n_rows)
    )
    frame = pd.DataFrame(
        {
            "day": day,
            "shop": [f"s{code}" for code in shop],
            "note": make_sentences(rng, n_rows, 6) + np.where(is_positive, " lovely", " awful"),
            "x": x,
            "soil": rng.choice(["clay", "loam", "sand"], n_rows),
            "y": y,
        }
    )
    for start, name in enumerate(("day", "shop", "note", "x")):
        frame.loc[start::97, name] = None
    return frame
