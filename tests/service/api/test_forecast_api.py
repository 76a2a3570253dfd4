"""The forecast route. The naive forecasters make the expected values known without a model."""

import io
from datetime import date, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest

DAYS = [str(date(2025, 1, 6) + timedelta(offset)) for offset in range(100)]
KNOWN_COUNT, HORIZON = 70, 7
FUTURE_DAYS = DAYS[KNOWN_COUNT : KNOWN_COUNT + HORIZON]
LEVELS = {"Bath": 100, "York": 1000}


def generate_sales(days=DAYS[:KNOWN_COUNT], levels=LEVELS):
    rng = np.random.default_rng(0)
    rows = [
        {"store": store, "day": day, "promotion": "yes" if rng.random() < 0.3 else "no"}
        for day in days
        for store in levels
    ]
    for row in rows:
        factor = 1 + 0.5 * (row["promotion"] == "yes") + rng.normal(scale=0.02)
        row["sales"] = round(levels[row["store"]] * factor)
    return rows


def build_future_rows(days=FUTURE_DAYS, stores=LEVELS):
    return [
        {"store": store, "day": day, "promotion": "yes" if day == FUTURE_DAYS[2] else "no"}
        for day in days
        for store in stores
    ]


def fit(server, table, learner="naive", **spec):
    spec = {"kind": "fit", "target": "sales", "time": "day", "horizon": HORIZON} | spec
    return server.run(spec | {"dataset_id": server.upload(table)["id"], "model": {"learner": learner}})["id"]


def post(server, job_id, body=None, route="forecast", status=200, **options):
    response = server.client.post(f"/v1/jobs/{job_id}/{route}", json=body, **options)
    assert response.status_code == status, response.text
    return response.json() if "json" in response.headers["content-type"] else response.content


def list_codes(answer):
    return [finding["code"] for finding in answer["findings"]]


@pytest.fixture(scope="module")
def naive_job(server):
    return fit(server, generate_sales(), series="store", exclude=["promotion"])


@pytest.fixture(scope="module")
def promotion_job(server):
    spec = {"target": "sales", "time": "day", "series": "store", "horizon": HORIZON, "effort": "quick"}
    dataset_id = server.upload(generate_sales())["id"]
    return server.run(spec | {"kind": "model_selection", "dataset_id": dataset_id})["id"]


def test_forecast_returns_next_steps_of_every_series(server, naive_job):
    last_bath, last_york = (row["sales"] for row in generate_sales()[-2:])
    expected = {
        "predictions": [last_bath] * HORIZON + [last_york] * HORIZON,
        "probabilities": None,
        "series": ["Bath"] * HORIZON + ["York"] * HORIZON,
        "time": FUTURE_DAYS * 2,
        "step": [*range(1, HORIZON + 1)] * 2,
        "findings": [],
    }
    assert post(server, naive_job, {}) == expected
    assert post(server, naive_job) == expected
    assert post(server, naive_job, headers={"Content-Type": "application/json"}) == expected


def test_forecast_formats_hold_same_rows(server, naive_job):
    answer = post(server, naive_job, {"interval": 0.9})
    csv = pd.read_csv(io.BytesIO(post(server, naive_job, params={"format": "csv", "interval": 0.9})))
    parquet = pd.read_parquet(io.BytesIO(post(server, naive_job, {"format": "parquet", "interval": 0.9})))
    for frame in csv, parquet:
        assert list(frame) == ["store", "day", "step", "predicted", "low", "high"]
        assert frame["day"].astype(str).tolist() == answer["time"]
        np.testing.assert_allclose(frame[["low", "high"]], answer["intervals"])


def test_forecast_intervals_widen_with_step_and_scale_with_series(server, naive_job):
    bath, york = np.diff(post(server, naive_job, {"interval": 0.5})["intervals"]).reshape(2, HORIZON)
    assert bath[-1] > bath[0] > 0
    assert (york > 5 * bath).all()


def test_forecast_takes_series_and_horizon(server, naive_job):
    answer = post(server, naive_job, {"series": ["york"], "horizon": 2})
    assert (answer["series"], answer["time"]) == (["York", "York"], FUTURE_DAYS[:2])
    assert post(server, naive_job, params={"series": "York", "horizon": 2}) == answer
    assert list_codes(post(server, naive_job, {"horizon": HORIZON + 1})) == ["beyond_horizon"]


def test_forecast_continues_from_history_and_does_not_store_it(server, naive_job):
    before = post(server, naive_job)
    history = [
        {"store": "York", "day": DAYS[KNOWN_COUNT + 1], "sales": 7},
        {"store": "York", "day": DAYS[KNOWN_COUNT + 2], "sales": None},
        {"store": "Ayr", "day": DAYS[KNOWN_COUNT], "sales": 5},
        {"store": "Bath", "day": DAYS[KNOWN_COUNT - 1], "sales": 3},
    ]
    answer = post(server, naive_job, {"history": history, "horizon": 1})
    assert list(zip(answer["series"], answer["time"], answer["predictions"], strict=True)) == [
        ("Bath", DAYS[KNOWN_COUNT], 3),
        ("York", DAYS[KNOWN_COUNT + 2], 7),
        ("Ayr", DAYS[KNOWN_COUNT + 1], 5),
    ]
    assert post(server, naive_job, {"history": server.upload(history)["id"], "horizon": 1}) == answer
    assert post(server, naive_job) == before


def test_forecast_is_unchanged_by_resending_training_rows_as_history(server, promotion_job):
    body = {"rows": build_future_rows(), "interval": 0.8}
    answer = post(server, promotion_job, body | {"history": generate_sales()[::-1]})
    expected = post(server, promotion_job, body)
    np.testing.assert_allclose(answer["intervals"], expected["intervals"])


def test_forecast_of_new_series_equals_that_of_known_series_with_same_history(server):
    job_id = fit(server, generate_sales(), "theta", series="store", exclude=["promotion"])
    history = [row | {"store": "Ayr"} for row in generate_sales() if row["store"] == "York"]
    answer = post(server, job_id, {"history": history, "series": ["Ayr", "York"]})
    np.testing.assert_allclose(answer["predictions"][:HORIZON], answer["predictions"][HORIZON:])


def test_forecast_reads_future_values_from_every_source(server, promotion_job):
    rows = build_future_rows()
    answer = post(server, promotion_job, {"rows": rows[::-1], "interval": 0.9})
    for forecasts in np.reshape(answer["predictions"], (2, HORIZON)):
        assert forecasts.argmax() == 2
    file, query = pd.DataFrame(rows).to_csv(index=False), {"interval": 0.9}
    assert post(server, promotion_job, {"dataset_id": server.upload(file)["id"]}, params=query) == answer
    assert post(server, promotion_job, content=file, params=query) == answer
    assert post(server, promotion_job, files={"file": file.encode()}, params=query) == answer
    assert post(server, promotion_job, {"history": [row | {"sales": None} for row in rows]} | query) == answer
    by_series = sorted(rows, key=lambda row: row["store"])
    predicted = post(server, promotion_job, {"rows": by_series} | query, "predict")
    assert (predicted["predictions"], predicted["intervals"]) == (answer["predictions"], answer["intervals"])


def test_forecast_defaults_to_dataset_rows_without_target(server):
    rows = build_future_rows()
    job_id = fit(server, generate_sales() + [row | {"sales": None} for row in rows], series="store")
    assert post(server, job_id) == post(server, job_id, {"rows": rows})
    detail = post(server, job_id, {"horizon": HORIZON + 1}, status=422)["detail"]
    assert f"store 'Bath', day '{DAYS[KNOWN_COUNT + HORIZON]}' and 1 more" in detail


def test_forecast_omits_past_steps_without_future_values(server):
    ended, late = generate_sales(DAYS[:40], {"Ayr": 10}), generate_sales(DAYS[: KNOWN_COUNT - 2], {"Ely": 10})
    job_id = fit(server, generate_sales() + ended + late, series="store")
    answer = post(server, job_id, {"rows": build_future_rows(stores=[*LEVELS, "Ely"])})
    assert answer["series"] == ["Bath"] * HORIZON + ["Ely"] * (HORIZON - 2) + ["York"] * HORIZON
    assert answer["step"][HORIZON] == 3
    assert list_codes(answer) == ["steps_omitted"]


_ROWS = build_future_rows()
_NEWER = generate_sales(FUTURE_DAYS[:2])


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ({}, "future values of 'promotion', and has none for store 'Bath', day '2025-03-17' and 13 more"),
        ({"rows": _ROWS[:-1]}, "has none for store 'York', day '2025-03-23'."),
        ({"rows": _ROWS[2:]}, "has none for store 'Bath', day '2025-03-17' and 1 more"),
        ({"rows": _ROWS[::2]}, "has none for store 'York', day '2025-03-17' and 6 more"),
        (
            {"rows": [*_ROWS, _ROWS[1]]},
            "row 14 (store 'York', day '2025-03-17') is in the same period as row 1",
        ),
        ({"rows": [*_ROWS[:-1], _ROWS[-1] | {"promotion": None}]}, "'promotion' is empty in row 13"),
        ({"rows": [*_ROWS, _ROWS[0] | {"day": None}]}, "'day' is empty in row 14"),
        ({"rows": "text"}, "rows: expected an array"),
        ({"rows": _ROWS, "dataset_id": "absent"}, "not both"),
        ({"history": [*_NEWER, _NEWER[0]]}, "history: row 4 (store 'Bath', day '2025-03-17') is in the same"),
        ({"history": [_NEWER[0] | {"sales": "many"}]}, "history[0]"),
        ({"history": [_NEWER[0] | {"store": None}]}, "history: 'store' is empty in row 0"),
        ({"history": [_NEWER[0] | {"day": "9025-03-17"}]}, "'day' in row 0 is too far"),
        ({"history": _ROWS}, "history[0] lacks 'sales'"),
        ({"history": "absent"}, "history: "),
        ({"history": {"rows": _NEWER}}, "history: expected an array"),
        ({"series": ["Yrok"]}, "no history of store 'Yrok'"),
        ({"horizon": 0}, "horizon"),
    ],
)
def test_forecast_rejects_invalid_request_and_names_cause(server, promotion_job, body, expected):
    assert expected in post(server, promotion_job, body, status=422)["detail"]


def test_forecast_rejects_model_that_uses_no_history(server):
    job_id = fit(server, generate_sales(), "ridge", series="store")
    assert "does not forecast from history" in post(server, job_id, status=422)["detail"]


def test_forecast_runs_large_request_on_worker_and_limits_its_size(server, naive_job):
    answer = post(server, naive_job, {"horizon": 10_000})
    assert answer["predictions"][::10_000] == post(server, naive_job, {"horizon": 1})["predictions"]
    history = generate_sales(DAYS[:1], dict.fromkeys(map(str, range(300)), 1))
    assert (
        "302 series" in post(server, naive_job, {"horizon": 10_000, "history": history}, status=413)["detail"]
    )


@pytest.mark.parametrize(
    "times",
    [
        pd.date_range("2020-01-31", periods=40 + HORIZON, freq="ME").strftime("%Y-%m-%d").tolist(),
        pd.bdate_range("2024-01-03", periods=40 + HORIZON).strftime("%Y-%m-%d").tolist(),
        pd.date_range("2024-01-01", periods=40 + HORIZON, freq="h")
        .strftime("%Y-%m-%dT%H:%M:%S+09:00")
        .tolist(),
        list(range(1980, 2020 + HORIZON)),
    ],
    ids=["month_ends", "trading_days", "fixed_offset", "years"],
)
def test_forecast_continues_times_as_written(server, times):
    job_id = fit(server, [{"day": time, "sales": index % 5 + 0.5} for index, time in enumerate(times[:40])])
    answer = post(server, job_id)
    assert (answer["time"], answer["series"]) == (times[40:], None)


def test_forecast_continues_rounded_fractional_years(server):
    job_id = fit(
        server, [{"day": round(1949 + index / 12, 3), "sales": index + 0.5} for index in range(1, 48)]
    )
    assert post(server, job_id, {"horizon": 4})["time"] == [1953, 1953.0833333333, 1953.1666666667, 1953.25]
    assert post(server, job_id, {"history": [{"day": 1953.083, "sales": 1}]})["findings"] == []
    for route, field in ("forecast", "history"), ("predict", "rows"):
        detail = post(server, job_id, {field: [{"day": 1e300, "sales": 1}]}, route, 422)["detail"]
        assert detail.startswith(f"{field}: 'day' in row 0 is too far")


def test_forecast_reports_history_between_periods(server):
    job_id = fit(
        server,
        [
            {"day": f"{year}-{month:02}-01", "sales": month + 0.5}
            for year in (2023, 2024)
            for month in range(1, 13)
        ],
    )
    (finding,) = post(server, job_id, {"history": [{"day": "2025-01-31", "sales": 1}]})["findings"]
    assert "day '2025-01-31' was taken as day '2025-02-01'" in finding["message"]


def test_forecast_follows_summer_time(server):
    def list_hours(start, end):
        bounds = (
            datetime.fromisoformat(text).replace(tzinfo=ZoneInfo("Europe/Berlin")) for text in (start, end)
        )
        return [
            {"day": time.isoformat(), "sales": time.hour + 0.5} for time in pd.date_range(*bounds, freq="h")
        ]

    frame = pd.DataFrame(list_hours("2025-03-27", "2025-03-30"))
    frame["day"] = pd.to_datetime(frame["day"]).dt.tz_convert("Europe/Berlin")
    job_id = fit(server, frame.to_parquet())
    assert post(server, job_id, {"horizon": 3})["time"] == [
        "2025-03-30T01:00:00+01:00",
        "2025-03-30T03:00:00+02:00",
    ]
    history = list_hours("2025-10-25", "2025-10-26T05:00")
    assert post(server, job_id, {"horizon": 1, "history": history})["time"] == ["2025-10-26T06:00:00+01:00"]


def test_forecast_takes_numeric_series_static_and_past_features(server):
    rows = [
        {
            "store": store,
            "step": step,
            "size": "ab"[store % 2],
            "visits": step % 4,
            "sales": 10 * store + step,
        }
        for step in range(30)
        for store in (3, 4)
    ]
    job_id = fit(server, rows, time="step", series="store", past_features=["visits"])
    history = [rows[-1] | {"store": 9, "sales": 1}]
    content = post(server, job_id, {"history": history, "series": [9, 3], "horizon": 1, "format": "csv"})
    assert content.decode().split() == ["store,step_kept,step,predicted", "9,30,1,1", "3,30,1,59"]


def test_forecast_takes_text_features(server):
    rng = np.random.default_rng(0)
    rows = [
        row | {name: " ".join(rng.choice(list("abcdefghijkl"), 5)) for name in ("note", "review")}
        for row in generate_sales(DAYS[: KNOWN_COUNT + HORIZON])
    ]
    known, future = rows[: -2 * HORIZON], rows[-2 * HORIZON :]
    job_id = fit(server, known, "lag_boosting", series="store", past_features=["review"])
    answer = post(server, job_id, {"rows": future, "history": known[-2:]})
    assert answer == post(server, job_id, {"rows": future})
    assert answer["findings"] == []


@pytest.mark.parametrize("format", ["json", "onnx"])
def test_export_rejects_forecasting_model(server, naive_job, format):
    response = server.client.get(f"/v1/jobs/{naive_job}/model", params={"format": format})
    assert response.status_code == 422
    assert "each series' past values" in response.json()["detail"]
