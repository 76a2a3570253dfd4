"""Reports of jobs, built from the JSON documents that the API returns."""

from service.reports.rendering import render_report
from service.reports.text_summary import build_summary

__all__ = ["build_summary", "render_report"]
