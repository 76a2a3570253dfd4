"""Claims jobs from the database and runs each in a preloaded worker process that can be killed."""
