"""Built-in descriptions of choice tables, and the checks on a finished one."""

import difflib
from collections.abc import Iterable, Sequence

from msgspec.structs import asdict, replace

from edge_agent.intake.table import Table, listing
from edge_agent.tasks.choice.formulas import label_key
from edge_agent.tasks.choice.settings import ChoiceData
from fleet_core.errors import InputError

_CANTONS = tuple(range(1, 27))
# The codes that the survey allows (Bierlaire, Axhausen and Abay 2001), whether or not anyone gave them.
_SURVEY_CATEGORIES: dict[str, tuple[str | int | bool, ...]] = {
    "PURPOSE": tuple(range(1, 10)),
    "FIRST": (0, 1),
    "TICKET": tuple(range(11)),
    "WHO": (0, 1, 2, 3),
    "LUGGAGE": (0, 1, 3),
    "AGE": tuple(range(1, 7)),
    "MALE": (0, 1),
    "INCOME": (0, 1, 2, 3, 4),
    "GA": (0, 1),
    "ORIGIN": _CANTONS,
    "DEST": _CANTONS,
    "SM_SEATS": (0, 1),
}
_SURVEY_COLUMNS = ("TRAIN_TT", "TRAIN_CO", "TRAIN_HE", "SM_TT", "SM_CO", "SM_HE", "SM_AV", "CAR_TT", "CAR_CO")

# People with a car. One who chose a car that they lack stays in, to be refused by line.
SWISSMETRO = ChoiceData(
    person="ID",
    choice="CHOICE",
    alternatives=("train", "swissmetro", "car"),
    codes=("1", "2", "3"),
    attributes={
        "time": {"train": "TRAIN_TT", "swissmetro": "SM_TT", "car": "CAR_TT"},
        "cost": {"train": "TRAIN_CO * (GA == 0)", "swissmetro": "SM_CO * (GA == 0)", "car": "CAR_CO"},
        "headway": {"train": "TRAIN_HE", "swissmetro": "SM_HE"},
    },
    available={"train": "TRAIN_AV", "swissmetro": "SM_AV", "car": "CAR_AV"},
    traits=tuple(_SURVEY_CATEGORIES),
    keep="CHOICE != 0 and (CAR_AV == 1 or CHOICE == 3)",
    scale={"time": 100, "cost": 100, "headway": 100},
    categories=_SURVEY_CATEGORIES,
    essential=("time", "cost", "PURPOSE", "TICKET", "GA"),
    times=("time", "headway"),
)
# The sample and the model of Biogeme's first example.
BIOGEME = replace(
    SWISSMETRO,
    attributes={name: SWISSMETRO.attributes[name] for name in ("time", "cost")},
    keep="CHOICE != 0 and PURPOSE in (1, 3)",
    reference="swissmetro",
    test="none",
)
# The trip planner's options, a row each. The starts are rules of thumb, not estimates: an hour is worth about five
# fares, in any currency, and waiting, changing and walking are disliked beyond the time that they take.
TRIPS = ChoiceData(
    choice="chosen",
    alternative="mode",
    situation="trip",
    alternatives=("walk", "bike", "car", "transit"),
    attributes={
        "time": "duration_s",
        "cost": "cost_fares",
        "waiting": "wait_s + start_wait_s",
        "transfers": "transfers",
        "walking": "walk_m",
        "congestion": "congestion_fares",
    },
    scale={"time": 1800, "cost": 2, "waiting": 600, "transfers": 1, "walking": 1000, "congestion": 2},
    start={
        "time": -1.05,
        "cost": -0.9,
        "waiting": -0.3,
        "transfers": -0.35,
        "walking": -0.4,
        "congestion": -0.9,
    },
    slots=12,
    essential=("time", "cost"),
    times=("time", "waiting"),
    time_unit="s",
)
PRESETS = {"swissmetro": SWISSMETRO, "biogeme": BIOGEME, "trips": TRIPS}


def recognized(settings: ChoiceData, table: Table) -> ChoiceData:
    """A table with most of Swissmetro's columns is taken for it, so that one which is missing gets named."""
    if settings.preset or settings.choice:
        return settings
    if 2 * sum(bool(table.matches(name)) for name in _SURVEY_COLUMNS) > len(_SURVEY_COLUMNS):
        return replace(settings, preset="swissmetro")
    raise InputError(
        f"{table.place}: its columns are {listing(table.names)}. Say which hold what, with data.person, data.choice, "
        "data.alternatives and data.attributes (see docs/choice.md)"
    )


def described(settings: ChoiceData) -> ChoiceData:
    """With the preset filled in, and cut down to the essentials if it saves power."""
    own = settings
    if settings.preset:
        preset = PRESETS[settings.preset]
        given = {key: value for key, value in asdict(own).items() if value is not None and value != ()}
        given |= {} if own.traits is None else {"traits": own.traits}
        for key in ("attributes", "scale", "categories", "start"):
            given[key] = getattr(preset, key) | given[key]
        given["attributes"] = {
            name: formulas for name, formulas in given["attributes"].items() if formulas != ""
        }
        settings = replace(preset, **given)
    _check(settings, own)
    if not settings.power_saving:
        return settings
    attributes = {name: one for name, one in settings.attributes.items() if name in settings.essential}
    if not attributes:
        raise InputError("data.power_saving keeps only data.essential. Name at least one attribute there")
    traits = tuple(name for name in settings.traits or () if name in settings.essential)
    return replace(settings, attributes=attributes, traits=traits)


def _check(settings: ChoiceData, own: ChoiceData) -> None:
    if not settings.attributes:
        raise InputError(
            'describe the options in data.attributes, as in data.attributes.time = "time_{}", '
            f"or set data.preset to one of {', '.join(PRESETS)}"
        )
    if settings.codes and len(settings.codes) != len(settings.alternatives):
        raise InputError("data.codes must give one code for each of data.alternatives, in the same order")
    if settings.situation and not settings.alternative:
        raise InputError(
            "data.situation is for a long table. Name its column of alternatives in data.alternative"
        )
    if not settings.alternative and len(settings.alternatives) < 2:
        raise InputError("name two or more in data.alternatives or, for a long table, set data.alternative")
    attributes, traits = list(settings.attributes), list(settings.traits or ())
    _among("data.scale", own.scale, attributes)
    _among("data.start", own.start, attributes)
    _among("data.times", own.times, attributes)
    _among("data.cost", [own.cost] if own.cost else [], attributes)
    _among("data.categories", own.categories, traits)
    _among("data.essential", own.essential, attributes + traits)


def check_alternatives(settings: ChoiceData) -> None:
    """Once they are known: a misspelt one would quietly lose its attribute."""
    known = [label_key(name) for name in settings.alternatives]
    tables = {f"data.attributes.{name}": one for name, one in settings.attributes.items()}
    for setting, formulas in (tables | {"data.available": settings.available or {}}).items():
        if isinstance(formulas, dict):
            _among(setting, map(label_key, formulas), known)
    _among("data.reference", [label_key(settings.reference)] if settings.reference else [], known)


def _among(setting: str, names: Iterable[str], known: Sequence[str]) -> None:
    for name in names:
        if name not in known:
            nearest = difflib.get_close_matches(name, known, n=1, cutoff=0)
            fix = f"Did you mean {nearest[0]!r}?" if nearest else "Remove it"
            raise InputError(f"{setting} names {name!r}, which is not among {listing(known) or 'any'}. {fix}")
