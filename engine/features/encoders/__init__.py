"""One encoder for each column type that needs more than imputation or one-hot encoding. See `registry.py`."""
