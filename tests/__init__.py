"""A regular package, so that one of this name in a dependency cannot hide it."""
