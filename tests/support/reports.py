"""Extracts text and numbers from a report's HTML."""

import re

from markupsafe import Markup


def extract_texts(html, tag):
    """Return the text of each element in `html` whose opening tag, attributes included, is exactly `tag`."""
    inner_htmls = re.findall(rf"<{tag}>(.*?)</{tag.split()[0]}>", html, re.S)
    return [Markup(inner).striptags() for inner in inner_htmls]


def extract_numbers(text):
    matches = re.findall(r"-?\d[\d,]*\.?\d*", text.replace("\N{MINUS SIGN}", "-"))
    return [float(number.replace(",", "")) for number in matches]


def get_lead_text(html):
    return extract_texts(html, 'p class="lead"')[0]


def get_remarks_text(html):
    return extract_texts(html, 'p class="remarks"')[0]


def get_visible_text(html):
    """Return the visible text of `html`, without the spec."""
    return Markup(re.sub(r"<pre.*?</pre>", "", html.partition("<main>")[2], flags=re.S)).striptags()


def fetch_report(server, finished_job):
    response = server.client.get(f"/v1/jobs/{finished_job['id']}/report")
    assert response.status_code == 200, server.log[-2000:]
    return response.text


def build_rows(**columns):
    return [
        dict(zip(columns, row, strict=True))
        for row in zip(*(column.tolist() for column in columns.values()), strict=True)
    ]
