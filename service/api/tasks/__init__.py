"""The tasks behind expensive routes. They may run on a worker, so they import neither HTTP nor SQL libraries."""
