"""Fitting candidates on splits, selecting among them, and the final model."""
