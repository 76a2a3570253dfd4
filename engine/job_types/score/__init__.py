"""`score`: the performance of given predictions and of stored models."""
