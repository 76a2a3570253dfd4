"""Model evaluation and selection: tables in, results out. No HTTP, no SQL."""

import os

# By default OpenMP's idle threads busy-wait, which on shared cores multiplied the CPU time of boosting by ten. The
# library reads this variable once, as it loads, so it is set before the engine imports anything.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
