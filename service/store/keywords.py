"""The text stored beside a job, which the `search` and `tag` filters match."""

from typing import TypedDict

import orjson


class SpecLabels(TypedDict, total=False):
    """The searchable fields of a stored spec of any release."""

    name: str | None
    target: str
    tags: list[str]


def build_keywords(spec: SpecLabels, dataset_name: str | None) -> str:
    """Return a line for each name in `spec` and for `dataset_name`, and a tab-marked line for each tag."""
    names = filter(None, (spec.get("name"), spec.get("target"), dataset_name))
    name_lines = [f"{normalize_keyword(name)}\n" for name in names]
    return "".join([*name_lines, *map(format_tag_line, spec.get("tags", ()))])


def normalize_keyword(text: str) -> str:
    """Return `text` case-folded and escaped as in JSON, so that it holds no tab, newline or NUL."""
    return orjson.dumps(text.casefold()).decode()[1:-1]


def format_tag_line(tag: str) -> str:
    return f"\t{normalize_keyword(tag)}\n"
