"""Print a synthetic table of 3,000 motor policies, with the years insured and the number of claims.

With the argument `later` it prints other policies from the same population.
"""

import sys

import numpy as np

POLICY_COUNT = 3000

rng = np.random.RandomState(int(sys.argv[1:] == ["later"]))
print("age,power,region,years,claims")
for _ in range(POLICY_COUNT):
    age, power = rng.randint(18, 80), rng.randint(4, 13)
    region = rng.choice(["city", "country", "town"])
    years = round(rng.uniform(0.05, 3), 2)
    log_rate = (
        -1.2 - 0.02 * (age - 45) + 0.1 * (power - 7) + {"city": 0, "country": -0.7, "town": -0.3}[region]
    )
    print(age, power, region, years, rng.poisson(years * np.exp(log_rate)), sep=",")
