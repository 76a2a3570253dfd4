"""Least squares, with and without a ridge penalty, and the fast path that all least-squares learners share."""
