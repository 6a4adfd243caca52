"""Reads DATEX II measured data, where each site reports numbered values for its lanes and classes."""

import io
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import NamedTuple
from xml.etree.ElementTree import Element, ParseError

import numpy as np

from edge_agent.intake.files import Source, damaged, need
from edge_agent.intake.numbers import MAX_MAGNITUDE, drop_missing
from edge_agent.intake.readings import Readings, choose_value, tally
from edge_agent.intake.settings import DataSettings, Quantity
from edge_agent.intake.stamps import Stamps, to_local
from edge_agent.intake.table import NoReadingsError
from fleet_core.arrays import Doubles
from fleet_core.errors import InputError

MAX_DEPTH = 64
MAX_SITE_ELEMENTS = 100_000
# By the element that holds the value: its name in data.value, its number's element, quantity and unit.
_VALUES: dict[str, tuple[str, str, Quantity, str]] = {
    "vehicleFlow": ("flow", "vehicleFlowRate", "rate", "veh/h"),
    "averageVehicleSpeed": ("speed", "speed", "speed", "km/h"),
    "occupancy": ("occupancy", "percentage", "occupancy", "%"),
}


class _Site(NamedTuple):
    name: str
    time: datetime
    values: dict[str, list[float]]  # by the keys of _VALUES; NaN where marked as an error


def read_datex(source: Source, settings: DataSettings) -> Readings:
    """One sensor a site, with the mean of its valid values.

    Which number is which lane or class is told in another publication, so a sum could count vehicles twice.
    """
    sites = list(_read_sites(source))
    held = [tag for tag in _VALUES if any(tag in site.values for site in sites)]
    if not held:
        raise NoReadingsError(
            f"{source.place}: XML without flows or speeds in siteMeasurements. "
            "Give a DATEX II MeasuredDataPublication"
        )
    tag = held[choose_value(source.place, [_VALUES[tag][0] for tag in held], settings.value)]
    label, _, quantity, unit = _VALUES[tag]
    means = {one: _site_means(sites, one, settings) for one in held}

    notes = [f"DATEX II: each site's {label} is the mean of its lanes and classes, less errors and blanks."]
    written = np.array([site.time.replace(tzinfo=None) for site in sites], "datetime64[s]").astype(np.int64)
    offsets = [
        np.nan if (offset := site.time.utcoffset()) is None else offset.total_seconds() for site in sites
    ]
    seconds = to_local(written, np.array(offsets), settings, source.place, notes)
    index = {name: column for column, name in enumerate(dict.fromkeys(site.name for site in sites))}
    return Readings(
        source.place,
        tuple(index),
        np.array([[index[site.name]] for site in sites]),
        means[tag].astype(np.float32)[:, None],
        Stamps.certain(seconds[:, None]),
        quantity,
        unit,
        usual_step_s=60,
        notes=notes,
        mapping={"value": label},
        others={_VALUES[other][0]: tally(means[other]) for other in held if other != tag},
    )


def _site_means(sites: Sequence[_Site], tag: str, settings: DataSettings) -> Doubles:
    counts = [len(site.values.get(tag, ())) for site in sites]
    values = drop_missing(np.array([value for site in sites for value in site.values.get(tag, ())]), settings)
    valid, owner = values >= 0, np.repeat(np.arange(len(sites)), counts)
    sums = np.bincount(owner[valid], values[valid], len(sites))
    with np.errstate(invalid="ignore"):
        return np.asarray(sums / np.bincount(owner[valid], minlength=len(sites)), np.float64)


def _read_sites(source: Source) -> Iterator[_Site]:
    """Streams the file, so that only one site's elements are in memory."""
    safe_xml = need("defusedxml.ElementTree", source)
    parents: list[Element] = []
    inside, held = False, 0
    try:
        for event, element in safe_xml.iterparse(io.BytesIO(source.data), ("start", "end"), forbid_dtd=True):
            if event == "start":
                element.tag = element.tag.rpartition("}")[2]
                inside = inside or element.tag == "siteMeasurements"
                parents.append(element)
                held = held + 1 if inside else 0
                if len(parents) > MAX_DEPTH or held > MAX_SITE_ELEMENTS:
                    raise InputError(
                        f"{source.place}: an XML element is too deep or large. Give DATEX II data"
                    )
                continue
            parents.pop()
            if element.tag == "siteMeasurements":
                inside, held = False, 0
                yield _read_site(element, source.place)
            if parents and not inside:
                del parents[-1][:]
    except need("defusedxml", source).DefusedXmlException:
        raise InputError(
            f"{source.place}: declares a DOCTYPE or XML entities, which are not read. Remove the declaration"
        ) from None
    except (ParseError, LookupError, ValueError) as error:
        raise damaged(source.place, error) from None


def _read_site(site: Element, place: str) -> _Site:
    reference, stamp = site.find("measurementSiteReference"), site.find("measurementTimeDefault")
    name = "" if reference is None else reference.get("id") or (reference.text or "").strip()
    values: dict[str, list[float]] = {}
    try:
        if not name or stamp is None:
            raise ValueError("no measurementSiteReference or measurementTimeDefault")
        for tag, (_, number, _, _) in _VALUES.items():
            for holder in site.iter(tag):
                failed = (holder.findtext("dataError") or "").strip() in ("true", "1")
                unused = tag == "averageVehicleSpeed" and holder.get("numberOfInputValuesUsed") == "0"
                value = np.nan if failed else float(holder.findtext(number) or "nan")
                if abs(value) > MAX_MAGNITUDE:
                    raise ValueError(f"{value} is no reading")
                values.setdefault(tag, []).append(np.nan if unused and value == 0 else value)
        return _Site(name, datetime.fromisoformat("".join(stamp.itertext()).strip()), values)
    except ValueError as error:
        raise InputError(
            f"{place}, site {name[:60]!r}: {str(error)[:100]}. Mend or remove the site"
        ) from None
