"""The feature, target and prediction arrays that the rest of the engine uses."""
