"""Naive baselines that a model is compared with: a constant, the last value, and the seasonal naive forecast."""
