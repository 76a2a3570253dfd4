"""`model_selection`: select a model, and estimate the performance of the selection procedure."""
