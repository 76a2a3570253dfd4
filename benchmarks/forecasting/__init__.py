"""Forecast accuracy, interval coverage and cost, over HTTP."""
