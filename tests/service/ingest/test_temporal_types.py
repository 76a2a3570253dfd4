"""Every format maps to the same temporal types, at upload and for new rows."""

import datetime as dt
import io
import json

import numpy as np
import openpyxl
import pandas as pd
import pyreadstat
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from engine.errors import InputError
from service.exports import export_table
from service.ingest import IngestLimits, ReadAs, read_dataset_rows, read_new_file, read_rows
from service.store.table_file import map_table, write_table
from tests.support.tables import (
    get_column_types,
    get_finding_codes,
    get_parse_error,
    get_table_values,
    parse_columns,
    parse_file,
)


def to_csv(texts):
    return pd.DataFrame({"row": range(len(texts)), "at": texts}).to_csv(index=False).encode()


def read_by_every_route(trained, texts):
    """Return the values and finding codes of `texts` as new rows, which must agree across the three routes."""
    inputs, dataset = [("at", trained.table.column("at").type)], parse_file(to_csv(texts))
    results = [
        read_rows([{"at": text} for text in texts], inputs, trained.read_as),
        read_new_file(to_csv(texts), IngestLimits(), inputs, trained.read_as),
        read_dataset_rows(dataset.table, dataset.read_as, inputs, trained.read_as),
    ]
    first, *others = [(get_table_values(result.table)["at"], get_finding_codes(result)) for result in results]
    assert others == [first, first]
    return first


def format_year(time_zone):
    return [time.isoformat() for time in pd.date_range("2023-01-01", periods=52, freq="7D", tz=time_zone)]


TRAINING_TIMES = {
    "local": format_year(None),
    "utc": format_year("UTC"),
    "tokyo": format_year("Asia/Tokyo"),
    "london": format_year("Europe/London"),
    "new_york": format_year("America/New_York"),
    "oslo_winter": format_year("Europe/Oslo")[:8],
    "two_cities": format_year("Asia/Tokyo") + format_year("Asia/Kolkata"),
}


@pytest.mark.parametrize(
    ("training", "sent", "expected", "has_finding"),
    [
        ("local", "2024-07-01 05:00", "2024-07-01T05:00:00", False),
        ("local", "2024-07-01 05:00+09:00", "2024-07-01T05:00:00", True),
        ("utc", "2024-07-01 05:00Z", "2024-07-01T05:00:00", False),
        ("utc", "2024-07-01 05:00+01:00", "2024-07-01T04:00:00", True),
        ("tokyo", "2024-07-01 05:00+09:00", "2024-07-01T05:00:00", False),
        ("tokyo", "2024-07-01 05:00", "2024-07-01T05:00:00", True),
        ("tokyo", "2024-06-30 20:00Z", "2024-07-01T05:00:00", True),
        ("london", "2024-07-01 05:00+01:00", "2024-07-01T05:00:00", False),
        ("london", "2024-01-01 05:00Z", "2024-01-01T05:00:00", False),
        ("london", "2024-07-01 04:00Z", "2024-07-01T05:00:00", True),
        ("new_york", "2024-07-01 09:00Z", "2024-07-01T05:00:00", True),
        ("oslo_winter", "2024-07-01 05:00+02:00", "2024-07-01T05:00:00", True),
        ("two_cities", "2024-07-01 05:00+05:30", "2024-07-01T05:00:00", False),
        ("two_cities", "2024-07-01 05:00-03:00", "2024-07-01T05:00:00", True),
    ],
)
def test_new_datetime_is_put_on_training_clock(training, sent, expected, has_finding):
    trained = parse_file(to_csv(TRAINING_TIMES[training]))
    assert read_by_every_route(trained, [sent]) == ([expected], ["time_zone_assumed"] * has_finding)


def test_utc_is_rejected_when_training_rows_have_several_zones():
    with pytest.raises(InputError, match=r"Column 'at', rows\[0\]: .*Z is in UTC.*\+05:30, \+09:00"):
        read_by_every_route(parse_file(to_csv(TRAINING_TIMES["two_cities"])), ["2024-07-01 05:00Z"])


def test_new_datetime_is_converted_to_named_zone_without_finding():
    frame = pd.DataFrame({"at": pd.date_range("2024-01-01", periods=3, tz="Europe/Oslo")})
    sent = ["2024-07-01 03:00Z", "2024-07-01 12:00+09:00", "2024-07-01 05:00+02:00"]
    assert read_by_every_route(parse_file(frame.to_parquet()), sent) == (["2024-07-01T05:00:00"] * 3, [])


def test_model_without_recorded_zone_reads_new_rows_in_utc():
    rows = [{"at": "2024-07-01 05:00+09:00"}, {"at": "2024-07-01 05:00"}]
    new = read_rows(rows, [("at", "datetime")], ReadAs(format="csv"))
    assert (get_table_values(new.table)["at"], get_finding_codes(new)) == (
        ["2024-06-30T20:00:00", "2024-07-01T05:00:00"],
        [],
    )


def test_upload_reports_column_with_and_without_offsets():
    assert get_finding_codes(parse_file(to_csv(["2024-01-01T05:30+05:30", "2024-01-01 01:00"]))) == [
        "time_zone_assumed"
    ]


OFFSETS = st.integers(-48, 56).map(lambda quarters: dt.timezone(dt.timedelta(minutes=15 * quarters)))
DATETIMES = st.datetimes(dt.datetime(1900, 1, 1), dt.datetime(2100, 1, 1), timezones=OFFSETS)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(DATETIMES, min_size=1, max_size=5), st.sampled_from(["csv", "json"]), st.booleans())
def test_instant_and_clock_time_survive_storage_and_download(tmp_path_factory, times, format, is_iso):
    texts = [time.isoformat() if is_iso else time.strftime("%d %b %Y %H:%M:%S.%f %z") for time in times]
    path = tmp_path_factory.mktemp("table") / "table"
    with path.open("wb") as file:
        write_table(parse_file(to_csv([*texts, None])).table, file)
    column = parse_file(b"".join(export_table(map_table(path), format)[0])).table.column("at")
    clock_times = [time.replace(tzinfo=dt.UTC).timestamp() for time in times]
    np.testing.assert_allclose(column.values, [*(time.timestamp() for time in times), np.nan], 0, 1e-5)
    np.testing.assert_allclose(column.local_values, [*clock_times, np.nan], 0, 1e-5)


def write_file(format, numbers, display_format, directory):
    path, frame = directory / "file", pd.DataFrame({"at": np.array(numbers, float), "y": 1.0})
    writer = getattr(pyreadstat, "write_xport" if format == "xpt" else f"write_{format}")
    writer(frame, path, variable_format={"at": display_format})
    return path.read_bytes()


def write_workbook(times):
    book, buffer = openpyxl.Workbook(), io.BytesIO()
    for row in [("at", "y"), *((time, 1) for time in times)]:
        book.active.append(row)
    book.save(buffer)
    return buffer.getvalue()


def test_time_of_day_is_equal_in_every_format(tmp_path):
    times, seconds = [dt.time(9, 30), None, dt.time(0), dt.time(23, 59, 5)], [34_200, np.nan, 0, 86_345]
    files = [
        to_csv(["9:30", None, "00:00", "23:59:05"]),
        to_csv(["9:30 AM", "-", "12:00 am", "11:59:05 PM"]),
        json.dumps([{"at": time and str(time), "y": 1} for time in times]).encode(),
        pd.DataFrame({"at": times}).to_parquet(),
        write_workbook(times),
        b"@relation r\n@attribute at date 'HH:mm:ss'\n@data\n09:30:00\n?\n00:00:00\n23:59:05\n",
        write_file("sav", seconds, "TIME8", tmp_path),
        write_file("xpt", seconds, "TIMEAMPM11.", tmp_path),
        write_file("dta", np.multiply(seconds, 1000), "%tcHH:MM:SS", tmp_path),
    ]
    expected, trained = ["09:30:00", None, "00:00:00", "23:59:05"], parse_file(files[0])
    for content in files:
        table = parse_file(content).table
        assert (table.column("at").type, get_table_values(table)["at"]) == ("time", expected)
        new = read_new_file(content, IngestLimits(), [("at", "time")], trained.read_as)
        assert get_table_values(new.table) == {"at": expected}
    assert read_by_every_route(trained, ["5:07 pm"]) == (["17:07:00"], [])
    with pytest.raises(InputError, match="'25:00' is not a clock time"):
        read_by_every_route(trained, ["25:00"])
    for format in "csv", "json", "parquet":
        assert parse_columns(b"".join(export_table(trained.table, format)[0]))["at"] == expected


def test_types_option_overrides_time_of_day():
    content = to_csv(["9:30", "10:00"])
    assert parse_columns(content, types="at:number")["at"] == [34_200, 36_000]
    labelled = parse_file(content, types="at:category")
    assert read_by_every_route(labelled, ["9:30"]) == (["9:30"], [])


@pytest.mark.parametrize(
    "texts", [["1:10", "1:20", "1:100"], ["10:00-11:00", "11:00-12:00"], ["16:9", "4:3"]]
)
def test_ratios_and_time_ranges_stay_categories(texts):
    assert get_column_types(parse_file(to_csv(texts)))[1] == "category"


def test_word_among_many_times_is_rejected():
    texts = [f"10:{minute:02}" for minute in range(60)]
    assert "'closed' is not a clock time" in get_parse_error(to_csv([*texts, "closed"]))


def test_duration_is_read_as_seconds_in_every_format(tmp_path):
    seconds = [3600, 90_000, 180_000, -1800]
    frame = pd.DataFrame({"at": pd.to_timedelta(seconds, unit="s"), "y": 1})
    files = [
        to_csv(["1:00", "25:00:00", "50:00", "-0:30:00"]),
        to_csv(["PT1H", "P1DT1H", "PT180000S", "-PT30M"]),
        to_csv([str(dt.timedelta(seconds=value)) for value in seconds]),
        frame.to_csv(index=False),
        frame.to_json(orient="records", date_format="iso"),
        frame.to_parquet(),
        write_file("sav", seconds, "TIME8", tmp_path),
        write_file("sav", seconds, "DTIME11", tmp_path),
        write_file("xpt", seconds, "TIME8.", tmp_path),
    ]
    for content in files:
        parsed = parse_file(content)
        assert (get_table_values(parsed.table)["at"], get_finding_codes(parsed)) == (seconds, ["durations"])
    assert read_by_every_route(parsed, ["01:30"]) == ([5400], [])


DAYS = (dt.date(2019, 9, 21) - dt.date(1960, 1, 1)).days
SPSS_SECONDS = (dt.date(2019, 9, 21) - dt.date(1582, 10, 14)).days * 86_400


@pytest.mark.parametrize(
    ("format", "cases"),
    [
        (
            "dta",
            [
                ("%tdDD/NN/CCYY", DAYS, "2019-09-21"),
                ("%-td", -1, "1959-12-31"),
                ("%tcCCYY-NN-DD_HH:MM", DAYS * 86_400_000 + 60_000, "2019-09-21T00:01:00"),
                ("%tcHH:MM", DAYS * 86_400_000 + 60_000, "2019-09-21T00:01:00"),
                ("%tC", DAYS * 86_400_000 + 27_000, "2019-09-21"),
                ("%tw", 59 * 52 + 2, "2019-01-15"),
                ("%tm", 627, "2012-04-01"),
                ("%tq", -1, "1959-10-01"),
                ("%th", 119, "2019-07-01"),
                ("%ty", 2019, 2019),
                ("%9.0g", DAYS, DAYS),
            ],
        ),
        (
            "xpt",
            [
                *((name, DAYS, "2019-09-21") for name in ("MONYY7.", "WORDDATE18.", "YYQ6.", "YYMMN6.")),
                *((name, DAYS * 86_400, "2019-09-21") for name in ("DTDATE9.", "E8601DN10.", "DATETIME20.")),
                ("BEST12.", DAYS, DAYS),
            ],
        ),
        (
            "sav",
            [
                *((name, SPSS_SECONDS, "2019-09-21") for name in ("MOYR8", "QYR8", "ADATE10")),
                ("WKDAY9", 3, 3),
            ],
        ),
    ],
)
def test_display_format_family_decides_conversion(format, cases, tmp_path):
    frame = pd.DataFrame({f"v{index}": [float(case[1]), np.nan] for index, case in enumerate(cases)})
    display_formats = {name: case[0] for name, case in zip(frame, cases, strict=True)}
    writer = getattr(pyreadstat, "write_xport" if format == "xpt" else f"write_{format}")
    writer(frame.assign(y=1.0), tmp_path / "file", variable_format=display_formats)
    *actual, _ = parse_columns((tmp_path / "file").read_bytes()).values()
    assert actual == [[case[2], None] for case in cases]


def test_out_of_range_date_is_rejected_with_column_name(tmp_path):
    content = write_file("xpt", [DAYS, 1_987_200_000], "DATE9.", tmp_path)
    assert "Column 'at', row 1 (counting from 0): 1987200000 with the format DATE9" in get_parse_error(
        content
    )
    assert parse_columns(content, missing="1987200000")["at"] == ["2019-09-21", None]
    as_numbers = parse_file(content, types="at:number")
    new = read_new_file(content, IngestLimits(), [("at", "number")], as_numbers.read_as)
    assert (
        get_table_values(as_numbers.table)["at"] == get_table_values(new.table)["at"] == [DAYS, 1_987_200_000]
    )


@pytest.mark.parametrize(
    "frequency", ["W", "W-WED", "2W-SAT", "10min", "Q-MAR", "Q-NOV", "Q", "Y-JUN", "Y", "3M", "D", "6h", "ms"]
)
def test_period_is_read_as_its_start_time(frequency):
    periods = pd.PeriodIndex(["1965-03-04 05:20", None, "2024-11-30 23:50"], freq=frequency)
    column = parse_file(pd.DataFrame({"at": periods}).to_parquet()).table.column("at")
    assert column.type == "datetime"
    np.testing.assert_array_equal(column.values, (periods.start_time - pd.Timestamp(0)).total_seconds())


def test_zero_one_feature_accepts_booleans():
    assert read_by_every_route(parse_file(to_csv([0, 1, None])), [True, False]) == ([1, 0], [])
    with pytest.raises(InputError, match="'true' is not a number"):
        read_by_every_route(parse_file(to_csv([0, 2])), [True])
