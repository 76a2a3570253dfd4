"""Charts for reports. Each `plot_*` function yields nothing if the result has no data for it."""
