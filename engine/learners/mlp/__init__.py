"""The multi-layer perceptron. `learner` declares it, and `training` fits it."""
