"""Ridge and logistic regression on dense and sparse columns, by conjugate gradients."""
