"""Learners that predict from the training rows nearest to a query."""
