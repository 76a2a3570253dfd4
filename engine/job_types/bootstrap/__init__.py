"""`bootstrap`: the sampling uncertainty of a model's coefficients and predictions."""
