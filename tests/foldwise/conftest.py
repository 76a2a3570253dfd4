import numpy as np
import pandas as pd
import pytest

import foldwise


@pytest.fixture(scope="session")
def fw(server):
    with foldwise.connect(server.url) as client:
        yield client


@pytest.fixture
def patients():
    """With an index that is not the rows' positions, and days that are out of order."""
    rng, n_rows = np.random.default_rng(0), 120
    x, z = rng.normal(size=(2, n_rows))
    y = 2 * x - z + rng.normal(size=n_rows)
    columns = {
        "x": x,
        "z": z,
        "y": y,
        "sick": np.where(y + rng.normal(size=n_rows) > 0.5, "yes", "no"),
        "ward": pd.Categorical(rng.choice([10, 20, 30], n_rows)),
        "patient": rng.integers(0, 30, n_rows),
        "w": rng.uniform(0.5, 3, n_rows),
        "day": pd.date_range("2024-03-01", periods=n_rows, tz="Europe/Oslo")[rng.permutation(n_rows)],
    }
    return pd.DataFrame(columns, index=rng.permutation(n_rows) + 1000)
