"""Tables for reports and the terminal. Each `tabulate_*` function yields nothing if the result has no data for it."""
