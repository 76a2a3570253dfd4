"""The layout of reports in browsers: on phones, on wide screens and in print."""

import numpy as np
import pytest

from tests.support.gallery import GALLERY, LOGISTIC, build_job_spec
from tests.support.reports import build_rows

A4_WIDTH = 688  # In CSS pixels, between the margins.
ARABIC_OLD, ARABIC_NEW = "القديم", "الجديد"
DIAGNOSES = [
    "Invasive ductal carcinoma",
    "Invasive lobular carcinoma",
    "Mucinous adenocarcinoma",
    "Fibroadenoma_benign_unspecified",
    "Phyllodes tumour borderline",
]

FIND_LAYOUT_FAULTS_SCRIPT = r"""(mayScroll) => {
    const faults = [];
    const getRects = (node, start, end) => {
        const range = document.createRange();
        range.setStart(node, start);
        range.setEnd(node, end);
        return [...range.getClientRects()];
    };
    if (document.documentElement.scrollWidth > innerWidth) faults.push("the page scrolls sideways");
    for (const figure of document.querySelectorAll("figure")) {
        const title = figure.querySelector("h3").textContent;
        const card = figure.getBoundingClientRect();
        const labels = [...figure.querySelectorAll("svg text")].map((node) => node.getBoundingClientRect());
        const overlaps = (a, b) => a.left < b.right && b.left < a.right && a.top < b.bottom - 3 && b.top < a.bottom - 3;
        const isCovered = (a) => labels.some((b) => a !== b && overlaps(a, b));
        if (labels.some((a) => a.left < card.left || a.right > card.right || a.height < 11 || isCovered(a))) {
            faults.push(`${title}: a label cannot be read`);
        }
        const rowLabels = [...figure.querySelectorAll(".label")].map((node) => {
            const range = document.createRange();
            range.selectNodeContents(node);
            return range.getBoundingClientRect();
        });
        if (rowLabels.some((box, index) => index && box.top - rowLabels[index - 1].bottom < 8)) {
            faults.push(`${title}: row labels run together`);
        }
        for (const table of mayScroll ? [] : figure.querySelectorAll("table")) {
            if (table.offsetWidth > table.parentNode.clientWidth + 1) faults.push(`${title}: a column is cut off`);
        }
        for (const cell of figure.querySelectorAll("th, td, .label")) {
            for (const text of [...cell.childNodes].filter((node) => node.nodeType === Node.TEXT_NODE)) {
                for (const word of text.data.matchAll(/[\w.,]+/g)) {
                    const rects = getRects(text, word.index, word.index + word[0].length);
                    const lines = new Set(rects.map((box) => box.top));
                    if (lines.size > 1) faults.push(`${title}: ${word[0]} is broken`);
                }
            }
        }
    }
    return faults;
}"""
GET_LEFT_EDGES_SCRIPT = """(words) => [...document.querySelectorAll("th, .label")]
    .map((cell) => cell.firstChild)
    .filter((text) => words.every((word) => text?.data?.includes(word)))
    .map((text) => words.map((word) => {
        const range = document.createRange();
        range.setStart(text, text.data.indexOf(word));
        range.setEnd(text, text.data.indexOf(word) + word.length);
        return range.getBoundingClientRect().left;
    }))"""


@pytest.fixture(scope="module")
def crowded_reports(run_report):
    """Reports with many models, many classes, long names and right-to-left ones."""
    x, z, w, noise = np.random.default_rng(2).normal(size=(4, 300))
    rows = build_rows(
        x=x,
        z=z,
        neighbourhood_median_household_income=w,
        price=1.25e6 + 3e5 * x + 1e5 * noise,
        valuation=1.1e6 + 2e3 * x + 1e3 * noise,
        five=np.array(DIAGNOSES)[np.digitize(x + z / 2, [-1, -0.3, 0.3, 1])],
        ten=np.array([f"Merchandise category {index}" for index in range(10)])[
            np.digitize(x, np.linspace(-1.3, 1.3, 9))
        ],
        **{ARABIC_OLD: x + z, ARABIC_NEW: x + z / 3},
    )
    ridge_models = [
        {"learner": "ridge", "name": f"ridge with a penalty of {10**index}", "params": {"alpha": 10**index}}
        for index in range(6)
    ]
    long_names = [
        f"{learner}_regression_on_all_of_the_original_columns" for learner in ("linear", "ridge", "lasso")
    ]
    specs = {
        "long_names": build_job_spec(
            "compare",
            "price",
            ["x", "z"],
            models=[{"learner": name.partition("_")[0], "name": name} for name in long_names],
        ),
        "narrow_range": build_job_spec("cross_validation", "valuation", ["x"], model={"learner": "linear"}),
        "six": build_job_spec("compare", "price", ["x", "z"], models=ridge_models),
        "ten": build_job_spec("cross_validation", "ten", ["x", "z"], model=LOGISTIC),
        "five": build_job_spec(
            "cross_validation", "five", list(rows[0])[:3], model=LOGISTIC, importance=True
        ),
        "arabic": build_job_spec("score", "x", None, predictions=[ARABIC_OLD, ARABIC_NEW], resamples=50),
    }
    return {name: run_report(spec, rows) for name, spec in specs.items()}


def test_reports_are_readable_at_any_width_and_load_nothing(get_gallery_report, crowded_reports, page):
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    for name, html in ({name: get_gallery_report(name)[1] for name in GALLERY} | crowded_reports).items():
        page.set_content(html)
        for width in 360, 1280:
            page.set_viewport_size({"width": width, "height": 700})
            assert page.evaluate(FIND_LAYOUT_FAULTS_SCRIPT, width == 360) == [], (name, width)
    assert not requests


def test_every_column_is_printed_on_a4(crowded_reports, page):
    page.emulate_media(media="print")
    page.set_viewport_size({"width": A4_WIDTH, "height": 1000})
    for name, html in crowded_reports.items():
        page.set_content(html)
        assert [
            fault for fault in page.evaluate(FIND_LAYOUT_FAULTS_SCRIPT, False) if "label" not in fault
        ] == [], name


def test_typical_tables_fit_phone_width(get_gallery_report, page):
    page.set_viewport_size({"width": 390, "height": 800})
    page.set_content(get_gallery_report("two_classes")[1])
    assert page.evaluate(FIND_LAYOUT_FAULTS_SCRIPT, False) == []


def test_better_column_is_visible_on_phone_without_scrolling(crowded_reports, page):
    page.set_viewport_size({"width": 360, "height": 700})
    page.set_content(crowded_reports["long_names"])
    header = page.get_by_role("columnheader", name="Better").bounding_box()
    container = page.locator(".scroll", has_text="Better").bounding_box()
    assert header["x"] + header["width"] <= container["x"] + container["width"] + 1


def test_right_to_left_names_keep_their_order(crowded_reports, page):
    page.set_content(crowded_reports["arabic"])
    edges = page.evaluate(GET_LEFT_EDGES_SCRIPT, [ARABIC_OLD, ARABIC_NEW])
    assert len(edges) == 2
    assert all(old < new for old, new in edges)


def test_reports_have_no_layout_faults_in_firefox(crowded_reports, firefox, tmp_path):
    for name, html in crowded_reports.items():
        (tmp_path / f"{name}.html").write_text(html)
        # A window cannot be as narrow as a phone, but a frame can.
        frames = "".join(f'<iframe src="{name}.html" width="{width}"></iframe>' for width in (360, 1280))
        (tmp_path / "frames.html").write_text(frames)
        firefox.send("Navigate", url=(tmp_path / "frames.html").as_uri())
        for frame, may_scroll in enumerate([True, False]):
            firefox.send("SwitchToFrame", id=frame)
            assert firefox.evaluate(FIND_LAYOUT_FAULTS_SCRIPT, may_scroll) == [], (name, frame)
            if name == "arabic" and not may_scroll:
                assert [
                    old < new
                    for old, new in firefox.evaluate(GET_LEFT_EDGES_SCRIPT, [ARABIC_OLD, ARABIC_NEW])
                ] == [True, True]
            firefox.send("SwitchToParentFrame")
