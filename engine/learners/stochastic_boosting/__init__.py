"""Gradient boosting of complete trees, with sampled rows, columns and thresholds."""
