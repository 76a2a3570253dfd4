"""Support vector machines. `learner` declares them, and `machines` predicts with NumPy only."""
