"""Prints simulated commutes: 2 minutes' delay for each 10 km, 3 in rain, 5 at rush hour, and a habit of one's own."""

import numpy as np

rng = np.random.default_rng(0)
print("person,day,km,rain,rush_hour,delay_min")
for person in range(60):
    habit = rng.normal(0, 2)
    for day in range(20):
        km, rain, rush_hour = rng.uniform(2, 20), rng.integers(2), rng.integers(2)
        delay = km / 5 + 3 * rain + 5 * rush_hour + habit + rng.normal(0, 1)
        print(f"p{person},{day},{km:.1f},{rain},{rush_hour},{delay:.1f}")
