"""The `additive` learner: a penalised sum of one smooth curve, or one set of levels or words, for each feature."""
