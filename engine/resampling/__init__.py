"""Train/test splits."""
