"""The shapes that the map-matching task and its models agree on."""

SLOTS = 60  # of a feature map. Each has 3 numbers: a precision w per (100 m)^2, then w x and w y in km
PULLS = 5  # directions in which an encoder may move a slot's position
TRAITS = (
    16  # numbers about a slot that do not change when the map is turned or shifted; the last marks an end
)
SLOT_WIDTH = 3 + 2 * PULLS + TRAITS  # the count of records, their mean position, the pulls, the traits
MAP_RADIUS_KM = 128.0  # positions are clipped to it, which bounds a feature map

DECISIONS = 48  # junctions of one training example
OPTIONS = 4  # at a junction: edges, or stopping
AHEAD = 16  # slots that the decoder attends over
LOCAL_TRAITS = 11  # of an option: its turn (5), its edge (3), whether it starts or stops, the part left over
OPTION_TRAITS = LOCAL_TRAITS + 4  # then its best continuation: regret twice, extra length, extra bends
