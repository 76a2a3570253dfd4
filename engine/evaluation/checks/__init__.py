"""Diagnostic checks of the data and of a result. Each returns a list of findings."""
