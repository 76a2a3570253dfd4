"""Header and footer detection: no row is dropped or added without a finding or an error."""

import csv
import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.tables import get_finding_codes, get_parse_error, parse_columns, parse_file

SALES = "shop,units,takings\na,1,10.5\nb,2,20\nc,3,30\nd,4,40\ne,9,5\n"


@pytest.mark.parametrize(
    ("content", "names", "n_rows"),
    [
        ("x\n1\n2\n", "x", 2),
        ("1\n2\n3\n", "1", 3),
        ("x\n1,5\n2,25\n", "x", 2),
        ("city\nNew York\nLos Angeles\nParis\n", "city", 3),
        ("room\nRoom 1\nRoom 2\nRoom 3\n", "room", 3),
        ("x,y\n1,2\n", "x y", 1),
        ("1,2,3\n4,5,6\n7,8,9\n", "1 2 3", 3),
        ("0,1\n0.5,2.5\n1.5,3.5\n", "0 1", 2),
        ("1,5;2,5\n3,5;4,5\n", "1 2", 2),
        ("1,5 2,5\n3,5 4,5\n", "1 2", 2),
        ("1,x;y\n2,z\n3,w\n", "1 2", 3),
        ("country,2019,2020\nChad,1.5,2.5\nPeru,3,4\n", "country 2019 2020", 2),
        ("Chad,2019,2020\nPeru,2001,2005\nFiji,1999,2003\n", "1 2 3", 3),
        ("shop,2024-01-01,2024-01-02\na,1,2\nb,3,4\n", "shop 2024-01-01 2024-01-02", 2),
        ("colour,size\nred,big\nblue,small\nred,small\n", "colour size", 3),
        ("p,x,s\ne,x,s\ne,b,s\np,x,y\n", "1 2 3", 4),
        ("?,1,a\n2,3,b\n4,5,a\n", "1 2 3", 3),
        (",x\n0,5\n1,7\n", "1 x", 2),
        ("#,Name,HP\n1,Ivy,45\n2,Rex,60\n", "# Name HP", 2),
        ("# x y\n1 2\n3 4\n", "x y", 2),
        ("hex,n\n#ff0000,1\n#00ff00,2\n", "hex n", 2),
        ("#ff0000,1\n#00ff00,2\n#0000ff,3\n", "1 2", 3),
        ("x,x,x_2,\n1,2,3,4\n5,6,7,9\n", "x x_3 x_2 4", 2),
        ("name,x,y\nAnn,,\nBob,1,2\nCy,3,4\nDi,,\n", "name x y", 4),
        ("name,x,y\nAnn,-,-\nBob,1,2\nCy,3,4\n", "name x y", 3),
        ("name,x,y\nAnn,NA,NA\nBob,1,2\nCy,3,4\n", "name x y", 3),
        (",x,y\nAnn,NA,NA\nBob,1,2\nCy,3,4\n", "1 x y", 3),
        ("x,y\nNA,NA\n1,2\n3,4\n", "x y", 3),
        ("Ann,,\nBob,1,2\nCy,3,4\n", "1 2 3", 3),
        ("x,,\n1,2,3\n4,5,6\n", "x 2 3", 2),
        ("id,x,y\nA,1,2\nB,3,4\n\nC,,\n", "id x y", 3),
        ("shop,2020\na,1\nb,2\n", "shop 2020", 2),
        ("| a | b |\n|---|:---:|\n| 1 | 2 |\n| 3 | 4 |\n", "a b", 2),
        ("| a | b |\n|---|--:|\n| 1 | 2 |\n| 3 | 4 |\n", "a b", 2),
        ("a,b\nx,u\ny,v\n\ufeffa,b\nx,v\ny,w\n", "a b", 4),
        (SALES + SALES, "shop units takings", 10),
        (SALES + "\nMean,3.8,21.1\nSD,3.1,14.2\n", "shop units takings", 5),
        (SALES + "Min,1,5\nMedian,3,20\nMax,9,40\n", "shop units takings", 5),
        ("k,y\nA,1\nB,4\nN,6\nTotal,11\n", "k y", 3),
        (SALES.replace("\n", ";;\r\n"), "shop units takings", 5),
        ("1,5;\n2,5;\n", "1", 2),
        (SALES + "Max,7,11\n", "shop units takings", 6),
        ("Station,Oslo,\nHeight,94,\n,,\nday,t,rain\n1,2,3\n4,5,6\n", "day t rain", 2),
        (
            "Source,WDI,\n\nUpdated,2024-06-28,\n\nland,1960,1961,\nChad,1.5,2,\nPeru,3,4,\n",
            "land 1960 1961",
            2,
        ),
        ("m,s\n1,2\n3,4\n", "m s", 2),
        ("when,x\n2024-01-01 10:00,1\n2024-01-01 11:00,2\n", "when x", 2),
        ("Report\nname,x\na,1\nb,2\n", "name x", 2),
        ("Report,\n,\nname,x\na,1\nb,2\n", "name x", 2),
        ("# Source: a, b\nname,x\na,1\nb,2\n", "name x", 2),
        ("grade,x\ngood,1\naverage,2\ngood,3\naverage,2\n", "grade x", 4),
        ('size,x\n5" nail,1\n6" nail,2\n7 cm,3\n', "size x", 3),
        ('note,x\n"a,1\nb,2",1\n"c\n\nSource: d",2\n', "note x", 2),
        ('x,note\n1,a\n2,"b\n\nSource: d"\n', "x note", 2),
        ('x\n1\n""\n3\n', "x", 3),
        ("'name','x'\n'a, b',1\n'c',2\n", "name x", 2),
        ("tags\tx\na;b\t1\nc,d\t2\n", "tags x", 2),
        ("[id],[x]\n1,2\n3,4\n", "[id] [x]", 2),
    ],
)
def test_header_and_row_count_are_detected(content, names, n_rows):
    table = parse_file(content).table
    assert ([column.name for column in table.columns], table.n_rows) == (names.split(), n_rows)


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        (SALES.replace("b,2,20", "b,2"), "Line 3 has 2 cells"),
        (SALES.replace("b,2,20", "\nb,2,20,5"), "Line 4 has 4 cells"),
        (SALES.replace("a,1,10.5", "a,1,10,5"), "Line 2 has 4 cells"),
        (SALES.replace("a,1,10.5", "a"), "Line 2 has 1 cells"),
        (SALES + "f,7", "Line 7 has 2 cells"),
        (SALES + "f", "Line 7 has 1 cells"),
        ("1,2\n3,4,5\n6,7,8\n9,1,2\n", "Line 1 has 2 cells"),
        ("x,y\n1,2\n3,4,5\n6,7,8\n9,1,2\n", "ine 2"),
        ("x,y,z\n1,2\n3,4\n5,6\n7,9\n", "has 3 names"),
        ("x,y\n1,2,3,4\n5,6,7,9\n1,1,1,1\n", "has 2 names"),
        ('x,note\n1,"open\n2,b\n3,c\n', "quote that opens on line 2"),
        ('x,note\n1,"open\n2,b\n3,"c"\n4,d\n', "quote that opens on line 2"),
        ('note,x\n"open,1\nb,2\nc,3\n', "quote that opens on line 2"),
        (SALES + SALES.replace("b,2", "b,two"), "line 9"),
        (SALES + ",19,105.5\n", "skip_footer=1"),
        (SALES + "All shops,19,105.5\n", "skip_footer=1"),
        (SALES.replace("a,", "World,19,105.5\na,"), "first row (line 2)"),
        ("k,y\na,1\nb,4\nc,9\nd,6\ne,2\nTotal sales,22\n", "skip_footer=1"),
        ("k,y,\na,1,\nb,4,\nc,9,\n,,\nof,mean,sd\ny,4.7,4\n", "line 6"),
        (SALES + "Total,700,800\n", "skip_footer"),
        ("1,oops,3\n4,5,6\n7,8,9\n", "`header`"),
        ("x,y\n", "no rows"),
        ("", "empty"),
        (" \n\n", "no table"),
    ],
)
def test_malformed_layout_error_names_cause(content, expected_message):
    assert expected_message in get_parse_error(content)


def test_header_error_counts_skipped_lines():
    assert "header on line 3 " in get_parse_error("a\nb\nx,y,z\n1,2\n3,4\n5,6\n7,9\n", skip_rows=2)
    assert "Row 41 of the file" in get_parse_error("# comment\n" * 40 + "1,oops,3\n4,5,6\n7,8,9\n")


def test_layout_options_override_detection():
    assert len(parse_columns(SALES + "Total,19,105.5\n", skip_footer=0)["shop"]) == 6
    assert parse_columns(SALES + "\n\n", skip_footer=2)["shop"] == ["a", "b", "c"]
    assert parse_columns("a,b\nx,y\n1,2\n3,4\n", skip_rows=1) == {"x": [1, 3], "y": [2, 4]}
    assert parse_columns("x,y\nfurlongs,\n1,2\n3,4\n", units_row=True) == {"x": [1, 3], "y": [2, 4]}
    assert parse_columns("7,8\n1,2\n", header=True) == {"7": [1], "8": [2]}
    assert parse_columns("a,b\nc,d\n", header=False) == {"1": ["a", "c"], "2": ["b", "d"]}
    assert parse_columns("a:b\n1:2\n", delimiter=":") == {"a": [1], "b": [2]}
    assert "3 names were given" in get_parse_error("1,2\n3,4\n", columns="a,b,c")


@pytest.mark.parametrize(
    ("header", "names"),
    [
        ("id,Before,,After,\n,mean,sd,mean,sd", "id|Before mean|Before sd|After mean|After sd"),
        ("id,Before,Before,After,After\n,mean,sd,mean,sd", "id|Before mean|Before sd|After mean|After sd"),
        ("id,age,Marks,,\n,,art,maths,music", "id|age|Marks art|Marks maths|Marks music"),
        ("id,Height,,Weight,Age\n,ft,in,kg,years", "id|Height ft|Height in|Weight kg|Age years"),
        (",a,a,b,b\n,x,y,x,y\nid,,,,", "id|a x|a y|b x|b y"),
        ("shop,2023,2023,2024,2024\n,q1,q2,q1,q2", "shop|2023 q1|2023 q2|2024 q1|2024 q2"),
        (
            "Title\n\n,Oslo,Oslo,Oslo,Oslo\nid,sun,sun,wind,wind\n,,,,gust\n,,quality,,",
            "id|sun|sun quality|wind|wind gust",
        ),
        (",A,,,B\nid,x,,y,x\n,lo,hi,,", "id|x lo|x hi|y|x"),
        (",Size,,Cost,\nid,w,h,net,gross", "id|w|h|net|gross"),
    ],
)
def test_header_rows_are_joined_when_names_are_ambiguous(header, names):
    content = header + "".join(f"\nr{n},{n},{n + 5}.5,{n * n},7" for n in range(6))
    parsed = parse_file(content)
    assert ("|".join(column.name for column in parsed.table.columns), parsed.table.n_rows) == (names, 6)
    assert (
        ("joined_header" in get_finding_codes(parsed)) == bool(parsed.read_as.header_rows) == (" " in names)
    )


def test_header_rows_option_sets_joined_row_count():
    content = "Size,,Cost\nw,h,net\n1,2,3\n4,5,6\n"
    assert list(parse_columns(content, header_rows=2)) == ["Size w", "Size h", "Cost net"]
    assert parse_columns("a,a\nx,y\nu,v\n", header_rows=2) == {"a x": ["u"], "a y": ["v"]}
    assert list(parse_columns("a,a\nx,y\n1,2\n3,4\n", header_rows=1)) == ["a", "a_2"]
    assert "header_rows" in get_parse_error("a,b\n1,2\n", header_rows=3)


def test_backslash_escaped_quotes_are_detected():
    assert parse_columns('x,note\n1,"a \\"b\\" c"\n2,d\n')["note"] == ['a "b" c', "d"]
    assert parse_columns('x,note\n1,"C:\\""a"" b"\n2,D:\\e\n')["note"] == ['C:\\"a" b', "D:\\e"]


def test_name_that_is_also_label_produces_finding():
    assert get_finding_codes(parse_file("ham\tSee you\nspam\tBuy now\nham\tOn my way\n")) == [
        "doubtful_header"
    ]


def test_fully_quoted_lines_produce_finding():
    assert get_finding_codes(parse_file('"x,y"\n"1,a"\n"2,b"\n')) == ["one_column"]


def test_subtotal_rows_produce_finding():
    assert get_finding_codes(parse_file("sex,n\nMale,1\nFemale,2\nTotal,3\nMale,4\nFemale,5\nTotal,9\n")) == [
        "totals_among_rows"
    ]


def test_cell_larger_than_batch_is_read_completely():
    long_text = "word " * 1_000_000 + "end"
    assert parse_columns("x,note\n" + "1,a\n" * 200 + f"2,{long_text}\n" + "3,b\n" * 200)["note"][
        199:202
    ] == [
        "a",
        long_text,
        "b",
    ]


LABELS = st.text(" ab,;|\t\"'\n#é", max_size=6).map(lambda inside: f"k{inside}z")


@settings(derandomize=True, max_examples=150, deadline=None)
@given(
    st.lists(st.tuples(LABELS, st.integers(-99, 99), LABELS), min_size=2, max_size=6),
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_csv_module_output_round_trips(rows, delimiter, quoting):
    buffer = io.StringIO()
    csv.writer(buffer, delimiter=delimiter, quoting=quoting).writerows([("first", "n", "last"), *rows])
    assert list(zip(*parse_columns(buffer.getvalue()).values(), strict=True)) == rows
