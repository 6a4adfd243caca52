"""The `[data]` table of a choice job: which columns of a choice table hold what."""

import math
from typing import Annotated, Literal

from msgspec import Meta, field

from edge_agent.intake.settings import DataSettings
from edge_agent.tasks.choice.formulas import label_key
from edge_agent.tasks.definition import TaskData

MOST_ALTERNATIVES = MOST_ATTRIBUTES = 24
MOST_SLOTS = 64
MOST_CATEGORIES = 2000  # of all traits together
EACH_ROW = "(each choice)"

Formulas = str | dict[str, str | float]
"""One formula, in which `{}` stands for an alternative's name; or a formula for each alternative that has one."""


class ChoiceData(TaskData, frozen=True):
    preset: Literal["swissmetro", "biogeme", "trips"] | None = None  # fills in whatever is left unset below

    # Which columns hold what.
    person: str | None = None  # None: each file is one person's
    choice: str | None = None  # wide: the chosen alternative's code. Long: true on the chosen row
    alternative: str | None = None  # long: the row's alternative
    situation: str | None = None  # long: the same on the rows of one choice. None: a person makes one choice
    alternatives: tuple[str, ...] = ()
    codes: tuple[str, ...] = ()  # what the file writes for each alternative, if not its name
    attributes: dict[str, Formulas] = field(default_factory=dict)
    available: Formulas | None = None
    traits: tuple[str, ...] | None = None  # categorical columns
    keep: str | None = None  # rows for which this is false are left out

    # What every device is told. A live job must state them; a simulation can take them from the data.
    scale: dict[str, float] = field(default_factory=dict)  # by attribute: about how much options differ in it
    categories: dict[str, tuple[str | int | bool, ...]] = field(default_factory=dict)  # by trait
    slots: Annotated[int, Meta(ge=2, le=MOST_SLOTS)] | None = None  # the most options in one choice
    start: dict[str, float] = field(
        default_factory=dict
    )  # by attribute: the first coefficient, for each `scale`
    reference: str | None = None  # the alternative without a constant. None: the first
    power_saving: bool = False
    essential: tuple[str, ...] = ()  # the attributes and traits that power saving keeps

    # For a simulation's report.
    test: Literal["last", "validation", "none"] | None = None
    times: tuple[str, ...] = ()  # attributes that get a value of time. By default the one called time
    time_unit: Literal["s", "min", "h"] | None = None
    cost: str | None = None  # the attribute that they are valued by. By default the one called cost

    # How cells are written.
    sheet: str | None = None
    encoding: str = "utf-8-sig"
    decimal: Literal["point", "comma"] | None = None
    missing: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        _ = self.spelling
        if len(self.alternatives) > MOST_ALTERNATIVES or len(self.attributes) > MOST_ATTRIBUTES:
            raise ValueError(
                f"give at most {MOST_ALTERNATIVES} alternatives and {MOST_ATTRIBUTES} attributes"
            )
        for setting, names in ((key, getattr(self, key)) for key in ("alternatives", "codes", "attributes")):
            if len({label_key(name) for name in names} - {""}) < len(names):
                raise ValueError(f"data.{setting} holds a blank, or one name twice. Give each once")
        if not all(1e-12 < scale < 1e12 for scale in self.scale.values()):
            raise ValueError(
                "data.scale holds a number that is not above 0. Give each attribute's usual size"
            )
        if not all(math.isfinite(start) and abs(start) <= 100 for start in self.start.values()):
            raise ValueError("data.start holds a number beyond 100. Give each coefficient for one data.scale")

    @property
    def spelling(self) -> DataSettings:
        """As the readers of tables take it."""
        return DataSettings(
            sheet=self.sheet, encoding=self.encoding, decimal=self.decimal, missing=self.missing
        )


def formula_for(formulas: Formulas | None, alternative: str) -> str | None:
    if isinstance(formulas, str):
        return formulas.replace("{}", alternative)
    own = {label_key(name): str(formula) for name, formula in (formulas or {}).items()}
    return own.get(label_key(alternative))
