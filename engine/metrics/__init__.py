"""Every metric, and how it is computed from predictions."""
