"""Preprocessing: from raw features to a learner's design matrix, fitted on the training rows only."""
