"""Validating a job's spec against its table, and resolving its defaults."""
