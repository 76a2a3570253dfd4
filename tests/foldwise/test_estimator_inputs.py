"""A local estimator receives the table as the server read it, with the names and dtypes of the user's frame."""

import os

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline

import foldwise

pytestmark = pytest.mark.filterwarnings("ignore::foldwise.FoldwiseWarning")


class RecordingRegressor(RegressorMixin, BaseEstimator):
    def fit(self, features, y):
        self.training_features_, self.y_ = features, y
        return self

    def predict(self, features):
        self.new_features_ = features
        return np.full(len(features), self.y_.mean())


def run_recorder(fw, table, **spec):
    job = fw.run(
        table, kind="cross_validation", target="y", model=RecordingRegressor(), resampling={"k": 2}, **spec
    )
    return job, job.estimators["RecordingRegressor"]


@pytest.mark.parametrize("is_file", [False, True])
def test_local_estimator_matches_linear_with_missing_markers_and_durations(fw, patients, is_file):
    frame = patients[["x", "z"]].assign(y=pd.to_timedelta(patients["y"].round(2), "h"))
    frame.iloc[::7, 1] = -999
    local = {
        "name": "local",
        "estimator": make_pipeline(SimpleImputer(strategy="median"), LinearRegression()),
    }
    table = frame.to_parquet(index=False) if is_file else frame
    job = fw.run(table, kind="compare", target="y", read={"missing": "-999"}, models=[local, "linear"])
    local_rmse, linear_rmse = (model.metrics["rmse"].estimate for model in job.result.models)
    assert local_rmse == pytest.approx(linear_rmse)
    for new_rows in frame[:3], b"id,Z,x\nA,-999,1\n,,\nB,0,1\n", fw.upload(frame[:3]):
        actual, expected = (job.predict(new_rows, model=name, keep="x") for name in ("local", "linear"))
        pd.testing.assert_frame_equal(actual, expected)
        assert len(actual) == 3


def test_pandas_features_keep_their_names_dtypes_and_index(fw, patients):
    frame = patients.drop(columns="w").rename(columns={"x": 0, "z": " z"})
    frame["size"] = pd.Categorical(["small", "large", None] * 40, ["small", "medium", "large"], ordered=True)
    frame["band"] = pd.cut(frame[0], 3)
    frame["flag"], frame["count"] = frame[0] > 0, (frame["patient"] % 3).astype("float32")
    frame["note"] = pd.Series(["p", np.nan, "q"] * 40, frame.index, dtype=object)
    features = frame.drop(columns="y")
    job, estimator = run_recorder(fw, frame, features=features.columns)
    pd.testing.assert_frame_equal(estimator.training_features_, features)
    job.predict(frame.iloc[:2, ::-1])
    pd.testing.assert_frame_equal(estimator.new_features_, features[:2])

    job.predict(frame[:2].assign(size=["LARGE ", "huge"], sick="Yes", ward=[20, 40]))
    new_features = estimator.new_features_
    assert list(new_features["size"].cat.categories) == ["small", "medium", "large", "huge"]
    assert new_features[["size", "sick", "ward"]].to_numpy().tolist() == [
        ["large", "yes", 20],
        ["huge", "yes", 40],
    ]


@pytest.mark.parametrize("convert", [pl.DataFrame, pl.DataFrame.to_arrow])
def test_polars_and_arrow_features_keep_their_library(fw, patients, convert):
    frame = pl.from_pandas(patients[["x", "y", "patient", "day"]]).with_columns(
        size=pl.Series(["small", "large", None] * 40, dtype=pl.Enum(["small", "medium", "large"])),
        soil=pl.Series(["clay", "loam"] * 60, dtype=pl.Categorical),
    )
    _, estimator = run_recorder(fw, convert(frame), features=frame.drop("y").columns)
    received = estimator.training_features_
    assert type(received) is type(convert(frame))
    if isinstance(received, pa.Table):
        assert received.to_pydict() == frame.drop("y").to_dict(as_series=False)
    else:
        assert received.schema == frame.drop("y").schema
        assert received.equals(frame.drop("y"))


def test_datetimes_of_a_file_are_local_clock_times_in_training_and_for_new_rows(fw, patients):
    content = patients[["day", "y"]].to_csv(index=False).encode()
    job, estimator = run_recorder(fw, content, features=["day"])
    job.predict(content)
    expected = patients["day"].dt.tz_localize(None).tolist()
    assert estimator.training_features_["day"].tolist() == estimator.new_features_["day"].tolist() == expected


def test_training_rows_are_ordered_by_dates_that_the_frame_holds_as_text(fw, patients):
    frame = patients[["x"]].assign(day=patients["day"].dt.strftime("%d/%m/%Y"), y=patients["day"].rank())
    _, estimator = run_recorder(fw, frame, time="day")
    assert estimator.y_.tolist() == list(range(1, 121))


@pytest.mark.parametrize("labels", [(" early", " late"), (False, True), ("no", "YES"), (2.0, 1.0)])
@pytest.mark.parametrize("dtype", [None, "category"])
def test_predict_applies_the_threshold_to_the_positive_class(fw, patients, labels, dtype):
    frame = patients[["x"]].assign(
        y=pd.Series(np.take(labels, patients["y"] > 1), patients.index, dtype=dtype)
    )
    job = fw.run(frame, kind="compare", target="y", models=[LogisticRegression(), "logistic"], threshold=0.3)
    actual, reference = (job.predict(frame, model=name) for name in ("LogisticRegression", "logistic"))
    assert sorted(actual.columns) == sorted(reference.columns)
    [positive_column] = [name for name in actual.columns[1:] if actual[name].corr(frame["x"]) > 0]
    positive = reference["predicted"].iloc[frame["x"].argmax()]
    assert (actual["predicted"] == positive).equals(actual[positive_column] >= 0.3)


def test_column_names_that_are_not_text_work_in_every_field(fw, patients):
    frame = patients[["y", "x", "z", "w", "patient", "ward"]].set_axis(range(6), axis="columns")
    spec = {"target": 0, "weight": np.int64(3), "group": 4, "slice_by": 5, "read": {"types": {5: "category"}}}
    rules = [{"metric": "rmse", "model": "linear", "in_each": 5, "at_most": 9}]
    models = [
        {"learner": "linear", "name": "linear", "exclude": [2]},
        {"estimator": LinearRegression(), "features": [1]},
    ]
    job = fw.run(frame, kind="compare", models=models, features=range(1, 3), require=rules, **spec)
    actual, expected = (job.predict(frame, model=name, keep=4) for name in ("LinearRegression", "linear"))
    pd.testing.assert_frame_equal(actual, expected)
    assert fw.run(frame, kind="score", target=0, predictions=[1, {"column": 2}]).spec["target"] == "0"

    frame = patients[["y", "x"]].set_axis(pd.MultiIndex.from_tuples([("y", 1), ("x", 1)]), axis="columns")
    job = fw.run(
        frame, kind="cross_validation", target=("y", 1), features=[("x", 1)], model=LinearRegression()
    )
    assert job.predict(frame, keep=("x", 1)).shape == (120, 2)


def test_128_bit_integers_are_uploaded_as_numbers(fw):
    table = fw.upload(pl.DataFrame({"x": pl.Series([1, None, 3], dtype=pl.Int128)}))
    assert table.download()["x"].to_pylist() == [1, None, 3]


@pytest.mark.parametrize(
    "table",
    [
        pl.DataFrame({"x": pl.Series([object()], dtype=pl.Object)}),
        pl.LazyFrame({"x": [1]}).select("absent"),
        pd.DataFrame({"x": [1j]}),
        pd.DataFrame({1: [1], "1": [2]}),
        pd.DataFrame([[1, 2]], columns=["x", "x"]),
        {"x": [1, 2], "y": [1]},
        {"x": [1, "a"]},
        "null\0byte.csv",
        "~no-such-user/table.csv",
    ],
    ids=lambda table: type(table).__name__,
)
def test_upload_raises_foldwise_error_for_a_table_that_cannot_be_sent(fw, table):
    with pytest.raises(foldwise.FoldwiseError):
        fw.upload(table)


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("ALL_PROXY", "socks5://127.0.0.1:{port}"),
        ("ALL_PROXY", "ftp://127.0.0.1:{port}"),
        ("SSL_CERT_FILE", "absent"),
    ],
)
def test_connect_raises_foldwise_error_for_unusable_network_settings(server, monkeypatch, variable, value):
    port = server.url.rpartition(":")[2]
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv(variable, value.format(port=port))
    with pytest.raises(foldwise.FoldwiseError, match=variable):
        foldwise.connect(
            f"http://127.1:{port}"
        )  # The test server, by a spelling that does not bypass proxies.


def test_job_raises_foldwise_error_for_an_unwritable_path_or_oversized_query(fw, patients, tmp_path):
    job = fw.run(patients, kind="fit", target="y", features=["x"], model="linear")
    for write in job.report, job.export:
        with pytest.raises(foldwise.FoldwiseError, match="Cannot write"):
            write(tmp_path / "absent" / "file")
    with pytest.raises(foldwise.FoldwiseError, match="Cannot send"):
        fw.jobs(search="x" * 100_000)
