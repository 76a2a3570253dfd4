"""Print a synthetic table of 2,000 loans, and whether each defaulted.

With the argument `later` it prints a second cohort: other borrowers, whose debts are higher and less predictive.
"""

import sys

import numpy as np

LOAN_COUNT = 2000

is_later = sys.argv[1:] == ["later"]
mean_debt, debt_effect = (45, 0.04) if is_later else (30, 0.12)
rng = np.random.RandomState(int(is_later))
print("income,debt,late_payments,region,defaulted")
for _ in range(LOAN_COUNT):
    region = rng.choice(["north", "south"])
    income = rng.lognormal(3.7, 0.35)
    debt = max(rng.normal(mean_debt, 10), 0)
    late_payments = rng.poisson(1.2 if region == "north" else 0.5)
    log_odds = -2.6 + debt_effect * (debt - mean_debt) - 0.03 * (income - 40) + 0.8 * late_payments
    defaulted = rng.logistic(log_odds) > 0
    print(round(income), round(debt), late_payments, region, "yes" if defaulted else "no", sep=",")
