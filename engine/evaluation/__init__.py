"""Evaluation of predictions: metrics with intervals, baselines, comparisons, verdicts and findings."""
