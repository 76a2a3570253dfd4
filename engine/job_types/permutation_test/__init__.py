"""`permutation_test`: whether a model is better than chance."""
