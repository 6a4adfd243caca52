"""Which columns of a table of check-ins or of places hold what."""

import re
from dataclasses import replace

from edge_agent.intake import vocabulary
from edge_agent.intake.checkins.settings import CheckinData
from edge_agent.intake.table import Table, listing
from fleet_core.errors import InputError

# By role, the likeliest name first. Each may end in "id".
_NAMES = {
    "person": "user person u subscriber member customer visitor traveller traveler participant device nutzer",
    "place": "venue place poi location loc spot business item placekey ort venuename placename poiname "
    "locationname",
    "category": "venuecategory venuecategoryname category categoryname placecategory poicategory cat catname "
    "venuetype placetype kategorie type",
    "count": "count visits checkins frequency freq visitcount",
    "offset": "timezoneoffset tzoffset utcoffset timezoneoffsetmin",
}
FOURSQUARE_TIME = re.compile(r"[A-Z][a-z]{2} [A-Z][a-z]{2} \d\d \d\d:\d\d:\d\d \+0000 \d{4}")
_FOURSQUARE = (
    "user",
    "venue",
    "category code",
    "category",
    "latitude",
    "longitude",
    "utc offset",
    "utc time",
)
_WEEKLY = ("tid", "label", "day", "hour", "poi")
_FIX = "Add a header, such as person,place,time,latitude,longitude,category"


def name_columns(table: Table) -> tuple[Table, str]:
    """The table with a header, and the name of its layout. Published layouts come without a header."""
    if table.header:
        return table, "MARC weekly traces" if all(map(table.matches, _WEEKLY)) else "table"
    kinds = table.kinds
    header: tuple[str, ...]
    if table.width == 8 and FOURSQUARE_TIME.fullmatch(table.body[7].iloc[0].strip()):
        header, layout = _FOURSQUARE, "Foursquare TSMC2014"
    elif table.width == 5 and kinds[1:4] == ("date", "number", "number") and _has_fractions(table, 2, 3):
        header, layout = ("user", "time", "latitude", "longitude", "location"), "Gowalla SNAP"
    elif table.width == 3 and kinds[1:] == ("number", "number") and _has_fractions(table, 1, 2):
        header, layout = ("place", "latitude", "longitude"), "places"
    elif table.width == 3 and all(re.fullmatch(r" *\d{1,6} *", text) for text in table.body[2].iloc[:50]):
        header, layout = ("user", "place", "count"), "counts of visits"
    else:
        raise UnknownLayoutError(f"{table.place}: has no header, and is in no known layout. {_FIX}")
    return replace(table, header=header), layout


class UnknownLayoutError(InputError):
    """The file holds neither check-ins nor places. Beside files that do, it may be passed over."""


def find_column(table: Table, role: str, settings: CheckinData, insist: bool = True) -> int | None:
    """Without `insist`, a name in the settings may be absent, as it may from the file of places."""
    if (name := getattr(settings, role, None)) and (insist or table.matches(name)):
        return table.find(name, f"data.{role}")
    keys = [vocabulary.key(vocabulary.without_unit(name)) for name in table.names]
    if role in ("latitude", "longitude"):
        bare = [re.sub(r"(?i)^\W*(venue|place|poi|location|spot)", "", name) for name in table.names]
        choices = [[column for column, name in enumerate(bare) if vocabulary.role(name) == role]]
    else:
        endings = ("", "id") if role == "category" else ("id", "")
        wanted = [name + ending for name in _NAMES[role].split() for ending in endings]
        choices = [[column for column, key in enumerate(keys) if key == one] for one in wanted]
    found = next(filter(None, choices), [])
    if len(found) > 1:
        raise InputError(
            f"{table.place}: the {role} may be in {listing([table.names[column] for column in found])}. "
            "Rename or remove all but one of them"
        )
    return found[0] if found else None


def _has_fractions(table: Table, *columns: int) -> bool:
    return all(any(re.search(r"\d[.,]\d", text) for text in table.body[c].iloc[:200]) for c in columns)
