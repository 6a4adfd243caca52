"""The terms of a place's score, on which the model of `places` and its devices must agree.

In order: nearness to the person's places at each scale, visitors, visitors beyond `BUSY`, and affinity of embeddings.
"""

SCALES_KM = (0.05, 0.5, 5.0)
BUSY = 1.5  # in the weights' own unit; about fifteen visitors who each know fifty places
AFFINITY_GAIN = 150.0
START = (0.3, 0.0, 0.3, 0.5, 0.5, 0.3)  # the coefficients before any round
