"""One forecast by the mean of statsforecast's AutoETS, AutoCES and DynamicOptimizedTheta.

statsforecast pins other versions of our libraries, so `benchmarks.forecasting --peer` runs this file in its own
environment. It reads and prints JSON.
"""

import json
import sys
import time
import warnings

import numpy as np
from statsforecast.models import AutoCES, AutoETS, DynamicOptimizedTheta


def forecast_series(y: np.ndarray, horizon: int, season: int) -> list[float]:
    """Return the mean forecast of the models that can be fitted to `y`."""
    forecasts = []
    for model in AutoETS, AutoCES, DynamicOptimizedTheta:
        try:
            forecasts.append(model(season_length=season).forecast(y, horizon)["mean"])
        except Exception:  # statsforecast raises a bare Exception for a series that is too short.
            continue
    return np.mean(forecasts, axis=0).tolist()


def main() -> None:
    warnings.simplefilter("ignore")
    request = json.load(sys.stdin)
    histories, horizon, season = map(np.array, request["histories"]), request["horizon"], request["season"]
    forecast_series(np.array(request["histories"][0]), horizon, season)  # Any compilation is not timed.
    start_seconds = time.process_time()
    forecasts = [forecast_series(y, horizon, season) for y in histories]
    json.dump({"forecasts": forecasts, "cpu_seconds": time.process_time() - start_seconds}, sys.stdout)


if __name__ == "__main__":
    main()
