"""One module for each job type, with its spec, its result, `plan` and `run`."""
