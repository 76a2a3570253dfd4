"""Print a synthetic table of daily sales: six stores for twenty weeks, with busy weekends and promotions.

With the argument `plan`, print the promotions of the next three weeks. With `newer`, print the next week's sales.
"""

import sys
from datetime import date, timedelta

import numpy as np

BASE_SALES = {"Bath": 80, "Derby": 120, "Hull": 95, "Leeds": 150, "Perth": 70, "York": 110}
WEEKDAY_EFFECTS = [-10, -12, -8, 0, 12, 30, 15]
FIRST_DAY = date(2025, 1, 6)
DAY_OFFSETS = {"known": range(140), "plan": range(140, 161), "newer": range(140, 147)}

part = sys.argv[1] if len(sys.argv) > 1 else "known"
column_count = 3 if part == "plan" else 4
rng = np.random.RandomState(0)
print(*["day", "store", "promotion", "sales"][:column_count], sep=",")
for day_offset in range(DAY_OFFSETS[part].stop):
    day = FIRST_DAY + timedelta(day_offset)
    for store, base_sales in BASE_SALES.items():
        promoted = rng.rand() < 0.2
        sales = base_sales + WEEKDAY_EFFECTS[day.weekday()] + 25 * promoted + rng.normal(scale=8)
        if day_offset in DAY_OFFSETS[part]:
            print(*[day, store, "yes" if promoted else "no", round(sales)][:column_count], sep=",")
