"""Kernel ridge regression, with a length scale for each column that is learned from the training rows."""
