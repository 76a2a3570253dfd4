"""The front page. It holds no data, and calls the public API from the browser."""

from functools import cache
from pathlib import Path

from jinja2 import ChoiceLoader, PackageLoader

from engine.metrics.registry import METRICS
from service.reports.rendering import TEMPLATES
from service.reports.text_formatting import KIND_TITLES, describe_direction, format_metric_title

SCRIPTS = {path.name: path for path in Path(__file__).with_name("static").glob("*.js")}

_TEMPLATES = TEMPLATES.overlay(
    loader=ChoiceLoader([PackageLoader("service.web"), PackageLoader("service.reports")])
)


@cache
def render_home() -> str:
    metrics = {
        name: {"title": format_metric_title(name), "direction": describe_direction(name)} for name in METRICS
    }
    return _TEMPLATES.get_template("home.html").render(vocabulary={"metrics": metrics, "kinds": KIND_TITLES})


@cache
def render_locked_report() -> str:
    """Return the page served at a report's URL to a browser without a key. It prompts, then loads the report."""
    return _TEMPLATES.get_template("locked_report.html").render()
