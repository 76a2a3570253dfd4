"""A small neural network for tables, with piecewise-linear encoding and a learned gain for each column."""
