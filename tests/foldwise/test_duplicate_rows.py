"""The splits that a local estimator is fitted on keep duplicate rows together."""

import numpy as np
import pandas as pd
from sklearn.neighbors import KNeighborsRegressor


def test_local_estimator_cannot_memorize_duplicate_rows(fw):
    noise = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 3)), columns=["a", "b", "y"])
    table = pd.concat([noise] * 3, ignore_index=True)
    job = fw.run(table, kind="cross_validation", target="y", model=KNeighborsRegressor(1), n_jobs=1)
    assert job.json["result"]["metrics"]["rmse"]["estimate"] > noise["y"].std()
