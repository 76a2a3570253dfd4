"""Forecasts through the client and the command line."""

import io
from datetime import date

import numpy as np
import pandas as pd
import polars as pl
import pytest
from typer.testing import CliRunner

import foldwise
from service.cli import app

NAIVE = {"kind": "fit", "model": "naive", "target": "sales", "time": "day", "series": "store", "horizon": 3}


def build_sales(start="2025-03-01", periods=28, time_zone=None):
    days = pd.date_range(start, periods=periods, tz=time_zone).repeat(2)
    stores = np.tile([1, 2], periods)
    columns = {"store": pd.Categorical(stores), "day": days, "price": np.arange(len(days)) % 3 + 0.5}
    return pd.DataFrame(columns | {"sales": 100.0 * stores + days.day})


@pytest.mark.parametrize("time_zone", [None, "UTC", "Europe/Oslo"])
def test_forecast_returns_frame_with_uploaded_types(fw, time_zone):
    job = fw.run(build_sales(time_zone=time_zone), **NAIVE, past_features=["price"], seasons=[7])
    forecast = job.forecast(interval=0.9)
    assert list(forecast) == ["store", "day", "step", "predicted", "low", "high"]
    assert forecast["store"].tolist() == [1, 1, 1, 2, 2, 2]
    assert forecast["predicted"].tolist() == [128] * 3 + [228] * 3
    expected = pd.date_range("2025-03-29", periods=3, tz=time_zone)
    assert (forecast["day"].tolist(), forecast["day"].dtype) == ([*expected] * 2, expected.dtype)


def test_forecast_returns_polars_dates(fw):
    sales = pl.from_pandas(build_sales().astype({"store": int})).with_columns(pl.col("day").dt.date())
    forecast = fw.run(sales.drop("price"), **NAIVE).forecast(series=2, horizon=1)
    assert forecast.rows() == [(2, date(2025, 3, 29), 1, 228)]


def test_forecast_takes_rows_and_history_and_leaves_no_dataset(fw, server):
    job = fw.run(build_sales(), **NAIVE)
    history, rows = build_sales("2025-03-29", 1), build_sales("2025-03-30", 4).drop(columns="sales")
    latest_dataset = server.client.get("/v1/datasets?limit=1").json()["items"]
    forecast = job.forecast(rows, history=history, series=np.array([2]))
    assert forecast["predicted"].tolist() == [229] * 3
    with pytest.raises(foldwise.Refused, match="future values of 'price'"):
        job.forecast(history=history)
    assert server.client.get("/v1/datasets?limit=1").json()["items"] == latest_dataset
    assert job.forecast(fw.upload(rows), history=fw.upload(history), series=[2]).equals(forecast)
    with pytest.warns(foldwise.FoldwiseWarning, match="4 steps ahead"):
        job.forecast(rows, history=history, horizon=4)


def test_forecast_reads_history_dates_in_training_order(fw):
    job = fw.run(
        build_sales().drop(columns="price").to_csv(index=False, date_format="%d/%m/%Y").encode(), **NAIVE
    )
    for day in "01/04/2025", "2025-04-01":
        forecast = job.forecast(history=f"store,day,sales\n1,{day},5\n".encode(), series=1, horizon=1)
        assert forecast.values.tolist() == [[1, pd.Timestamp("2025-04-02"), 1, 5]]


def test_forecast_command_continues_from_history(server, tmp_path):
    def invoke(*arguments, **options):
        result = CliRunner().invoke(app, [*map(str, arguments), "--url", server.url], **options)
        assert result.exit_code == 0, result.output
        return result

    build_sales().to_csv(tmp_path / "sales.csv", index=False)
    options = (
        "-t sales --time day --series store --horizon 2 --past-features price -k cross_validation -m naive"
    )
    result = invoke("run", tmp_path / "sales.csv", *options.split())
    assert "Forecasts 2 series (daily)" in result.stdout
    assert "up to 2 steps ahead" in result.stdout
    history = build_sales("2025-03-29", 1).to_csv(index=False)
    result = invoke("forecast", result.stderr.split()[-1], "--history", "-", "--series", 1, input=history)
    assert pd.read_csv(io.StringIO(result.stdout)).values.tolist() == [
        [1, "2025-03-30", 1, 129],
        [1, "2025-03-31", 2, 129],
    ]
