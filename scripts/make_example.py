"""Write examples/harvest.csv: 240 synthetic fields, with a harvest that peaks at a mild temperature."""

import csv
from pathlib import Path

import numpy as np

N_ROWS = 240
SOIL_EFFECT = {"clay": 0.0, "loam": 4.0, "sand": -3.0}


def main() -> None:
    rng = np.random.default_rng(7)
    temperature = rng.uniform(10, 32, N_ROWS).round(1)
    rainfall = rng.normal(520, 110, N_ROWS).round()
    soil = rng.choice(list(SOIL_EFFECT), N_ROWS)
    expected = 42 - 0.16 * (temperature - 22) ** 2 + 0.02 * rainfall + [SOIL_EFFECT[name] for name in soil]
    harvest = (expected + rng.normal(0, 2, N_ROWS)).round(1)
    # Someone else's forecast: it ignores the soil and has errors of its own.
    forecast = (42 - 0.14 * (temperature - 21) ** 2 + 0.02 * rainfall + rng.normal(0, 2, N_ROWS)).round(1)
    recorded_rainfall = ["" if rng.random() < 0.05 else int(value) for value in rainfall]

    with (Path(__file__).parent.parent / "examples" / "harvest.csv").open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["temperature", "rainfall", "soil", "harvest", "forecast"])
        writer.writerows(zip(temperature, recorded_rainfall, soil, harvest, forecast, strict=True))


if __name__ == "__main__":
    main()
