"""Encoders against independent references, and their freedom from leakage."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import Ridge

from engine.data.raw_features import RawFeatures
from engine.data.targets import ClassificationTarget, RegressionTarget
from engine.data.task_data import TaskData
from engine.data.words import is_text, split_words
from engine.features.config import Params, PreprocessingConfig
from engine.features.mixed_matrix import Matrix
from engine.features.preprocessor import Preprocessor
from engine.features.transform import Transform
from engine.table import Column
from tests.support.encodable import make_encodable_table, make_sentences
from tests.support.engine import to_table


def make_task_data(frame, **roles) -> TaskData:
    table = to_table(frame.drop(columns="y"))
    inputs, rows = RawFeatures.from_columns(table.columns, table.n_rows), np.arange(len(frame))
    if frame["y"].dtype.kind == "f":
        return TaskData(RegressionTarget(), inputs, frame["y"].to_numpy(), rows, **roles)
    classes, y = np.unique(frame["y"], return_inverse=True)
    target = ClassificationTarget(classes.tolist(), 1 if len(classes) == 2 else None)
    return TaskData(target, inputs, y, rows, **roles)


def fit_transform(data, rows=None, view="smooth", encoding="one_hot", **params) -> tuple[Transform, Matrix]:
    rows = np.arange(data.n_rows) if rows is None else rows
    return Preprocessor(data, rows).fit_transform(
        PreprocessingConfig.from_params(Params(**params), encoding, view)
    )


def to_named_frame(transform, x):
    return pd.DataFrame(x, columns=transform.names)


def to_dense(x):
    return x if isinstance(x, np.ndarray) else np.hstack([x.dense, x.sparse.toarray()])


SETTINGS = [
    {"view": "ordered", "encoding": "codes", "max_levels": 2, "gap_indicators": True},
    {"view": "smooth", "ranks": True, "scale": True, "max_levels": 30},
    {"view": "sparse", "splines": 3, "max_levels": 30},
    {"view": "linear", "encoding": "contrasts", "top_features": 6, "degree": 2, "max_levels": 30},
]


@pytest.mark.parametrize("setting", SETTINGS, ids=lambda setting: setting["view"])
@pytest.mark.parametrize("n_classes", [0, 12])
def test_transform_is_independent_of_non_training_rows(setting, n_classes):
    frame, rows = make_encodable_table(500), np.arange(300)
    other = pd.concat(
        [frame[:300], make_encodable_table(400, seed=1).assign(x=9e5, day=pd.Timestamp("1999-01-02 07:00"))]
    )
    if n_classes:
        frame, other = (table.assign(y=(table["y"] * 3).astype(int) % n_classes) for table in (frame, other))
    outputs = []
    for table in (frame, other, frame[:300]):
        data = make_task_data(table)
        transform, x = fit_transform(data, rows, **setting)
        outputs.append((transform.names, to_dense(x), to_dense(transform.apply(data.inputs, rows))))
    for names, x, applied in outputs[1:]:
        assert names == outputs[0][0]
        np.testing.assert_allclose(x, outputs[0][1], atol=1e-10)
        np.testing.assert_allclose(applied, outputs[0][2], atol=1e-10)


@pytest.mark.parametrize("setting", SETTINGS, ids=lambda setting: setting["view"])
def test_transform_round_trips_through_state_without_object_arrays(setting):
    data = make_task_data(make_encodable_table(300))
    transform, _ = fit_transform(data, np.arange(250), **setting)
    state = transform.to_state()
    assert not any(array.dtype.hasobject for array in state.values())
    restored = Transform.from_state(transform.features, state)
    assert restored.names == transform.names
    assert np.array_equal(to_dense(restored.apply(data.inputs)), to_dense(transform.apply(data.inputs)))


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(st.integers(-(10**10), 10**10), min_size=1, max_size=20))
def test_calendar_parts_match_pandas(seconds):
    base_seconds = np.arange(40) * 1_000_003
    timestamps = pd.Series(
        np.array([*base_seconds, *seconds, *(np.array(seconds) // 3600 * 3600)], dtype="M8[s]")
    )
    x = to_named_frame(
        *fit_transform(make_task_data(pd.DataFrame({"at": timestamps, "y": 0.0})), view="ordered")
    )
    expected = {
        "hour": timestamps.dt.hour,
        "weekday": timestamps.dt.day_of_week + 1,
        "day_of_month": timestamps.dt.day,
    }
    for part, values in (expected | {"day_of_year": timestamps.dt.day_of_year}).items():
        assert x[f"at.{part}"].tolist() == values.tolist()


@pytest.mark.parametrize(
    ("step", "count", "parts"),
    [
        ("h", 100, {"hour"}),
        ("h", 500, {"hour", "weekday"}),
        ("D", 10, set()),
        ("D", 200, {"weekday"}),
        ("D", 365, {"weekday", "day_of_year"}),
        ("W", 120, {"day_of_year"}),
        ("MS", 48, {"month"}),
        ("ME", 48, {"month"}),
        ("YS", 48, set()),
    ],
)
def test_calendar_encodes_only_cycles_covered_by_training_rows(step, count, parts):
    frame = pd.DataFrame({"at": pd.date_range("2021-01-01", periods=count, freq=step), "y": 0.0})
    transform, x = fit_transform(make_task_data(frame), view="linear", encoding="contrasts")
    assert {encoder.part for encoder in transform.dense_encoders.encoders} == parts
    assert np.linalg.matrix_rank(x - x.mean(axis=0)) == x.shape[1]


def test_trend_is_capped_for_trees_and_extrapolated_for_linear_models():
    frame = pd.DataFrame({"at": np.arange(200).astype("M8[D]"), "y": 0.0})
    data = make_task_data(frame, times=np.arange(200), role_names={"time": "at"})
    for view, expected in (("ordered", 90), ("linear", 150)):
        transform, _ = fit_transform(data, np.arange(100), view, calendar=False, degree=2)
        assert transform.apply(data.inputs, np.array([10, 150])).tolist() == [[10], [expected]]


def make_levels_table(n_levels=300, rows_per_level=6):
    rng = np.random.default_rng(0)
    level = rng.permutation(np.arange(n_levels).repeat(rows_per_level))
    y = rng.normal(size=n_levels)[level] + 2 * rng.normal(size=len(level))
    return pd.DataFrame({"shop": [f"s{code}" for code in level], "y": y})


def test_target_encoding_matches_random_effects_model():
    """In a balanced table, the analysis of variance gives the variances and the best predictors in closed form."""
    frame = make_levels_table()
    data, by_level = make_task_data(frame), frame.groupby("shop")["y"]
    within, between = by_level.var().mean(), 6 * by_level.mean().var()
    expected = frame["y"].mean() + (1 - within / between) * (by_level.transform("mean") - frame["y"].mean())
    transform, _ = fit_transform(data)
    x = to_named_frame(transform, transform.apply(data.inputs))
    np.testing.assert_allclose(x["shop.mean"], expected, atol=0.01)
    np.testing.assert_allclose(x["shop.log_count"], np.log(6))


def test_target_encoding_uses_weights_and_overall_mean_for_unseen_level():
    frame, weights = make_levels_table(), np.random.default_rng(1).uniform(0.1, 1.9, 1800)
    data, rows = make_task_data(frame, weights=weights), np.flatnonzero(frame["shop"] != "s0")
    transform, _ = fit_transform(data, rows)
    means = transform.apply(data.inputs)[:, 0]
    overall = np.average(frame["y"][rows], weights=weights[rows])
    np.testing.assert_allclose(np.delete(means, rows), overall)
    level_sums = (
        frame.assign(w=weights, wy=weights * (frame["y"] - overall))
        .groupby("shop")[["w", "wy"]]
        .transform("sum")
    )
    prior_weight = (level_sums["wy"] / (means - overall) - level_sums["w"]).to_numpy()[rows]
    np.testing.assert_allclose(prior_weight, prior_weight[0], rtol=1e-6)


@pytest.mark.parametrize("column", ["shop", "note"])
@pytest.mark.parametrize("case", ["rows", "draw", "group", "time", "group and time"])
def test_cross_fitted_columns_do_not_leak_target(column, case):
    """The target is noise shared only by a row's duplicates, group or time, which also share its feature value."""
    rng, n_units = np.random.default_rng(0), 600
    unit = np.arange(n_units).repeat(1 if case in ("rows", "draw") else 3)
    values = {
        "shop": np.array([f"s{index // 2}" for index in range(n_units)]),
        "note": make_sentences(rng, n_units, 8),
    }
    frame = pd.DataFrame({column: values[column][unit], "y": rng.normal(size=n_units)[unit]})
    roles = {"groups": unit} if "group" in case else {}
    roles |= {"times": rng.permutation(len(unit)) if roles else unit} if "time" in case else {}
    data = make_task_data(frame, **roles)
    rows = np.sort(rng.integers(n_units, size=2 * n_units)) if case == "draw" else np.arange(len(unit))
    transform, x = fit_transform(data, rows)
    assert abs(np.corrcoef(x[:, 0], data.y[rows])[0, 1]) < 0.13
    assert np.corrcoef(transform.apply(data.inputs, rows)[:, 0], data.y[rows])[0, 1] > 0.5


def test_target_encoding_with_time_uses_only_earlier_rows():
    frame, times = make_levels_table(), np.random.default_rng(0).integers(20, size=1800)
    deviations = fit_transform(make_task_data(frame, times=times))[1][:, 0] - frame["y"].mean()
    shops, centered = frame["shop"].to_numpy(), frame["y"].to_numpy() - frame["y"].mean()
    is_earlier = (shops[:, None] == shops) & (times < times[:, None])
    counts = is_earlier.sum(axis=1)
    np.testing.assert_allclose(deviations[counts == 0], 0, atol=1e-12)
    prior_rows = ((is_earlier @ centered)[counts > 0] / deviations[counts > 0]) - counts[counts > 0]
    np.testing.assert_allclose(prior_rows, prior_rows[0], rtol=1e-6)


def test_target_encoding_separates_many_classes_in_few_columns():
    level = np.arange(400).repeat(10)
    data = make_task_data(pd.DataFrame({"shop": [f"s{code}" for code in level], "y": level % 100}))
    transform, x = fit_transform(data)
    assert x.shape[1] == 9
    assert len(np.unique(transform.apply(data.inputs).round(6), axis=0)) == 100


def test_tf_idf_matches_scikit_learn():
    frame = make_encodable_table(400)[["note", "y"]]
    data = make_task_data(frame)
    transform, x = fit_transform(data, np.arange(300), "sparse")
    reference = TfidfVectorizer(ngram_range=(1, 2), min_df=2, sublinear_tf=True, token_pattern=r"\w+")
    notes = frame["note"].fillna("")
    np.testing.assert_allclose(x.sparse.toarray(), reference.fit_transform(notes[:300]).toarray())
    np.testing.assert_allclose(
        transform.apply(data.inputs).sparse.toarray(), reference.transform(notes).toarray()
    )
    assert transform.sparse_encoders.get_column_names(transform.features) == [
        f"note:{t}" for t in reference.get_feature_names_out()
    ]

    scores = fit_transform(data, np.arange(300))[0].apply(data.inputs)[:, 0]
    expected = (
        Ridge(2).fit(x.sparse.toarray(), frame["y"][:300]).predict(reference.transform(notes).toarray())
    )
    np.testing.assert_allclose(scores, expected, atol=0.05 * expected.std())


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Don't PANIC, 42 times!", ["don", "t", "panic", "42", "times"]),
        ("Straße ÉTÉ e\u0301te\u0301", ["strasse", "été", "été"]),
        ("यह अच्छा है।", ["यह", "अच्छा", "है"]),
        ("很好。ok", ["很", "好", "ok"]),
        ("جيد جدا", ["جيد", "جدا"]),
        ("great👍👍", ["great", "👍", "👍"]),
    ],
)
def test_split_words_handles_any_script(text, words):
    assert split_words(text) == words


def test_is_text_distinguishes_text_from_labels_and_identifiers():
    rng = np.random.default_rng(0)
    chinese = ["".join(map(chr, 0x4E00 + rng.integers(80, size=12))) for _ in range(50)]
    for values in (
        make_sentences(rng, 40, 6),
        make_sentences(rng, 900, 2),
        chinese,
        make_sentences(rng, 300, 9).repeat(20),
    ):
        assert is_text(Column.from_values("cells", values))
    for values in (
        [f"CUST-{number:06}" for number in range(500)],
        [f"Patient number {number}" for number in range(500)],
        ["-".join(rng.bytes(size).hex() for size in (4, 2, 2, 2, 6)) for _ in range(500)],
        make_sentences(rng, 30, 9).repeat(20),
        make_sentences(rng, 300, 2).repeat(20),
    ):
        assert not is_text(Column.from_values("cells", values))


def test_ranks_are_bounded_normal_scores():
    values = np.random.default_rng(0).lognormal(0, 2, 1000)
    data = make_task_data(pd.DataFrame({"x": [*values, -1e300, 1e300, np.nan], "y": 0.0}))
    x = fit_transform(data, np.arange(1000), ranks=True)[0].apply(data.inputs)[:, 0]
    expected = stats.norm.ppf(0.005 + 0.99 * (stats.rankdata(values) - 0.5) / 1000)
    np.testing.assert_allclose(x[:1000], expected, atol=0.12)
    np.testing.assert_allclose(x[1000:], [expected.min(), expected.max(), 0], atol=0.01)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    st.lists(st.sampled_from([0, 1, -3.5, 1e-100, 1e100, np.nan]) | st.floats(-9, 9), min_size=2, max_size=60)
)
def test_ranks_are_monotonic_and_splines_are_finite(values):
    data, rows = (
        make_task_data(pd.DataFrame({"x": np.array(values, float), "y": 0.0})),
        np.arange(len(values) // 2),
    )
    with np.errstate(all="ignore"):
        ranks, splines = (
            fit_transform(data, rows, **params)[0].apply(data.inputs)
            for params in ({"ranks": True}, {"splines": 4})
        )
    assert np.isfinite(ranks).all() and np.isfinite(splines).all()
    assert (np.diff(ranks[np.argsort(values)[: np.count_nonzero(~np.isnan(values))], 0]) > -1e-12).all()


def test_missing_indicators_cover_only_features_missing_in_training():
    frame = pd.DataFrame({"a": [1, np.nan, 3, 4], "b": [1, 2, 3, np.nan], "y": 0.0})
    x = to_named_frame(*fit_transform(make_task_data(frame), np.arange(3), gap_indicators=True))
    assert x.to_dict("list") == {"a": [1, 2, 3], "b": [1, 2, 3], "a.missing": [0, 1, 0]}
