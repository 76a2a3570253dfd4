"""Learners that forecast a regular series from its own history."""
