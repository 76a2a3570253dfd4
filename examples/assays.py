"""Print a synthetic wide table: 60 patients, three samples from each, and 1,000 genes.

Samples from one patient are strongly correlated. Only the first five genes are associated with the outcome.
"""

import numpy as np

PATIENT_COUNT, SAMPLES_PER_PATIENT, GENE_COUNT, INFORMATIVE_GENE_COUNT = 60, 3, 1000, 5

rng = np.random.RandomState(0)
print("patient", "outcome", *(f"gene_{gene}" for gene in range(GENE_COUNT)), sep=",")
for patient in range(PATIENT_COUNT):
    relapsed = patient % 2
    profile = rng.normal(size=GENE_COUNT)
    profile[:INFORMATIVE_GENE_COUNT] += 1.25 * relapsed
    for _ in range(SAMPLES_PER_PATIENT):
        sample = profile + rng.normal(scale=0.4, size=GENE_COUNT)
        print(f"P{patient:02}", "relapse" if relapsed else "remission", *sample.round(2), sep=",")
