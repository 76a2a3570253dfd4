"""The question that each kind of job asks, and its answer in a few sentences."""
