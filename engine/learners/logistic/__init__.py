"""Logistic regression. `learner` declares it, and imports the solver modules on first use."""
