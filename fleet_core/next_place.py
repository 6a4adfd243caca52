"""The inputs of next-place models, on which the exporter and the devices must agree."""

LAYOUT = 1  # raised whenever a feature changes its place or meaning

OWN_SLOTS, NEW_SLOTS = 28, 4  # candidates: the likeliest places already visited, and the nearest others
SLOTS = OWN_SLOTS + NEW_SLOTS
EMPTY = -1e4  # the score of a slot without a candidate

# Each is the root of the candidate's share in a weighted count of the person's past visits.
SHARES = (
    "all visits",
    "the last few visits",
    "the last dozens of visits",
    "the last few days",
    "followed this place",
    "followed this place lately",
    "followed these two places",
    "followed this place at this hour",
    "followed a visit at this hour",
    "followed a visit at this hour and weekday",
    "followed a visit near here",
    "came next at this hour of other days",
    "came next at this hour of other weeks",
    "in the coming two hours of other days",
    "in the coming eight hours of other days",
    "in the past hours of other days",
    "came before this place",
    "within hours after this place",
    "today",
    "first after a break",
    "followed these three places",
    "followed this place the last times",
    "followed a visit near here at this hour",
    "followed this place after such a gap",
    "came two after the place before",
    "came back after as long as now",
    "followed this place after as long as now",
    "its category",
    "its category followed this category",
    "its category came next at this hour",
)
CATEGORY_SHARES = 3  # the last ones
OF_CANDIDATE = (
    "visits",
    "visits since",
    "days since",
    "overdue",
    "is this place",
    "is the place before",
    "is new",
    "distance from this place",
    "distance from the place before",
    "last visited at this hour",
    "comes back within a day",
    "the person goes back as many visits",
)
OF_MOMENT = (
    "visits so far",
    "departures from this place",
    "hours since the visit before",
    "visits today",
    "a break follows such a visit",
    "the person repeats their last move from a place",
    "the person tries new places",
)
FEATURES = len(SHARES) + len(OF_CANDIDATE) + len(OF_MOMENT)

STEPS = 16  # of history that the sequence models read
HOURS = 48  # of a working day, and of a weekend day
CATEGORY_ROWS = 512
