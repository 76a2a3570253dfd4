"""Every confidence interval: for a metric, a difference or a bootstrapped quantity."""
