"""The shapes that the map-matching task and its models agree on."""

SLOTS = 60  # of a feature map
CHANNELS = 4  # of a slot: a precision w per (100 m)^2; w x and w y, in km; w times the slot's length, in 10 s
PULLS = 5  # directions in which an encoder may move a slot's position
# Numbers about a slot that do not change when the map is turned or shifted. The first is the log of its
# length in 10 s, and the last marks the ends of the trace.
TRAITS = 16
SLOT_WIDTH = 3 + 2 * PULLS + TRAITS  # the count of records, their mean position, the pulls, the traits
MAP_RADIUS_KM = 128.0  # positions are clipped to it, which bounds a feature map

DECISIONS = 48  # junctions of one training example
OPTIONS = 4  # at a junction: edges, or stopping
AHEAD = 16  # slots that the decoder attends over
LOCAL_TRAITS = 11  # of an option: its turn (5), its edge (3), whether it starts or stops, the part left over
OPTION_TRAITS = (
    LOCAL_TRAITS + 9
)  # then of its best continuation: regret (2), extra length and bends, timing (5)
