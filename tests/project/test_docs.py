"""The commands in the README, the quick start and the guides run, and print what the pages say that they print."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.gallery import generate_patient_rows

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
TRANSLATIONS = DOCS / "guides/from-scikit-learn.md"
WORKED_GUIDES = sorted(set(DOCS.glob("guides/*.md")) - {TRANSLATIONS})
NUMBER = re.compile(r"\d+\.\d+(?:e-?\d+)?|\d+")
STEP = re.compile(r"```sh\n([^`]+)```(?:[^`]+```text\n([^`]+)```)?")

requires_curl = pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed")


def get_section(page, heading):
    return page.partition(f"\n## {heading}\n")[2].partition("\n## ")[0]


def assert_output_matches(stdout, expected_output):
    """Assert that `stdout` matches each part of `expected_output` between ellipses, with numbers within 3%."""
    for part in expected_output.split("..."):
        words = [r"\s+".join(map(re.escape, re.split(r"\s+", text))) for text in NUMBER.split(part.strip())]
        output_match = re.search(f"({NUMBER.pattern})".join(words), stdout)
        assert output_match, f"{part}\nis not in\n{stdout}"
        expected = [float(number) for number in NUMBER.findall(part)]
        assert [float(number) for number in output_match.groups()] == pytest.approx(expected, rel=0.03), (
            output_match[0]
        )


@pytest.fixture
def run_steps(server, tmp_path):
    """Runs blocks of commands in one shell, as a reader would, and checks each block's output."""
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    variables = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "FOLDWISE_URL": server.url}

    def run(steps):
        assert any(expected_output for _, expected_output in steps)
        script = "printf '\\f'\n".join(commands for commands, _ in steps)
        process = subprocess.run(
            ["sh", "-ec", script.replace("http://127.0.0.1:8000", server.url)],
            cwd=tmp_path,
            env=variables,
            capture_output=True,
            text=True,
        )
        assert process.returncode == 0, process.stderr
        for stdout, (_, expected_output) in zip(process.stdout.split("\f"), steps, strict=True):
            assert_output_matches(stdout, expected_output)

    return run


def parse_steps(text):
    """Return each block of commands in `text` with its documented output, asserting that no output is missed."""
    steps = STEP.findall(text)
    assert sum(bool(expected_output) for _, expected_output in steps) == text.count("```text")
    return steps


@requires_curl
def test_readme_walk_through(run_steps, tmp_path):
    steps = parse_steps(get_section((ROOT / "README.md").read_text(), "A first job"))
    run_steps([(commands, expected_output) for commands, expected_output in steps if expected_output])
    assert "Which model predicts harvest best?" in (tmp_path / "report.html").read_text()


@requires_curl
def test_quick_start(run_steps, tmp_path):
    page = (DOCS / "quick-start.md").read_text()
    run_steps(parse_steps(page.replace(get_section(page, "Install"), "")))
    assert "Which model predicts harvest best?" in (tmp_path / "harvest.html").read_text()


@requires_curl
@pytest.mark.parametrize("guide", WORKED_GUIDES, ids=lambda guide: guide.stem)
def test_guide(run_steps, guide):
    run_steps(parse_steps(guide.read_text()))


def test_every_translation_from_scikit_learn_runs(server):
    table = [
        {name: row[name] for name in ("x", "z", "y", "day", "sick")}
        | {"forecast": row["guess"], "patient": f"p{index // 8}", "fold": index % 3, "w": 1 + index % 2}
        for index, row in enumerate(generate_patient_rows())
    ]
    common = {"dataset_id": server.upload(table)["id"], "target": "y"}
    linear = '{"learner": "linear"}'
    cells = re.findall(r'\| `([{"].*)` \|\n', TRANSLATIONS.read_text())
    assert len(cells) > 20
    for cell in cells:
        if not cell.startswith("{"):
            cell = f'{{"kind": "cross_validation", "model": M, {cell}}}'
        assert server.run(common | json.loads(re.sub(r"\bM\b", linear, cell)))["result"]["n_rows"] == len(
            table
        )


def test_the_engine_runs_without_the_service(capsys):
    exec(re.search(r"```python\n([^`]+)```", (DOCS / "architecture.md").read_text())[1], {})
    low, high = json.loads(capsys.readouterr().out.replace("(", "[").replace(")", "]"))
    assert low < (2 / 3) ** 0.5 < high  # The SD of x % 3.


def test_links_between_pages_resolve():
    broken = []
    for page in [*ROOT.glob("*.md"), *DOCS.rglob("*.md")]:
        for path, anchor in re.findall(r"\]\((?!http)([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
            target = page.parent / path if path else page
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M) if anchor and target.exists() else []
            anchors = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
            if not target.exists() or (anchor and anchor not in anchors):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert not broken


def test_the_index_lists_every_page():
    listed = set(re.findall(r"\]\(([\w./-]+\.md)", (DOCS / "README.md").read_text()))
    assert {page.relative_to(DOCS).as_posix() for page in DOCS.rglob("*.md")} - listed == {"README.md"}
