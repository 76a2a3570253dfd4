"""The learners. `registry` lists them, and `base` defines their interface."""
