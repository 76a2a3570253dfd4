"""Forecasters selected and blended on rolling origins, and the model that results."""
