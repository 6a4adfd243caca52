"""What column names mean, in the languages that road authorities publish in."""

import re
import unicodedata
from functools import lru_cache

from edge_agent.intake.settings import Quantity


def _set(text: str) -> frozenset[str]:
    return frozenset(text.split())


# A name has a role when it holds one of the role's words and otherwise only filler. So "Station ID" names
# the sensor column, while "Station Road" and "sensor_12" are sensors.
_FILLER = _set(
    "id no nr nb num number code name ref reference key identifiant of the de du la local utc gmt value iso"
)
_ROLES = {
    "year": ("year yr jahr annee ano anno jaar", ""),
    "month": ("month monat mois mes mese maand", ""),
    "weekday": ("weekday dow wochentag wotag week daytype weekend", "day is"),
    "day": ("day dd tag jour dia giorno dag", "month"),
    "hour": ("hour hr hh stunde heure hora ora uur", "day start beginning ending"),
    "minute": ("minute min mm minuto minuut", ""),
    "time": (
        "time timestamp date datetime datum zeit uhrzeit zeitstempel zeitpunkt fecha tijd horodatage epoch "
        "unix ts dt start begin pvm",
        "stamp measurement period interval count record reading observation end ending s ms",
    ),
    "sensor": (
        "sensor detector station site loop counter device link segment location junction vds tmc mq det "
        "detid msid zst zahlstelle messstelle messquerschnitt detektor capteur estacion sensore meetpunt "
        "locatie cosit countline point iu id sensorid stationid siteid detectorid segmentid linkid node "
        "arc troncon postazione meetlocatie pistetunnus trafikkregistreringspunkt",
        "count measurement traffic kurzname short ac midas legacy scats",
    ),
    "part": (
        "direction dir lane richtung ri spur fahrstreifen sens voie sentido carril rijstrook richting "
        "suunta kaista",
        "travel traffic cardinal seq",
    ),
    "latitude": ("lat latitude breite breitengrad latitud breedtegraad", "wgs gps deg y"),
    "longitude": ("lon lng long longitude lange langengrad laenge longitud lengtegraad", "wgs gps deg x"),
    "holiday": ("holiday holidays feiertag ferien ferie festivo feestdag", "is public bank school flag"),
    "event": ("event events incident roadworks veranstaltung ereignis", "is special flag type"),
    "temperature": ("temp temperature temperatur temperatura", "air mean avg c f k deg m"),
    "precipitation": (
        "rain rainfall snow snowfall precip precipitation prcp regen niederschlag schnee pluie lluvia",
        "h mm cm in total depth",
    ),
    "weather": (
        "weather wetter meteo cloud clouds wind windspeed humidity visibility fog",
        "main description all cover speed relative condition conditions km h m s",
    ),
    "total": ("total totals sum summe gesamt totaal totale yhteensa average mean", "grand"),
    "index": ("index row unnamed step", ""),
}
_ROLE_WORDS = {role: (_set(own), _set(own) | _set(more) | _FILLER) for role, (own, more) in _ROLES.items()}
OUTSIDE_ROLES = ("holiday", "event", "temperature", "precipitation", "weather")

_QUALITY = _set(
    "quality qualitaet qualitat observed samples points valid validity status flag version confidence type "
    "error imputed limit"
)
_QUANTITIES: dict[Quantity, frozenset[str]] = {
    "speed": _set(
        "speed speeds velocity spd geschwindigkeit vitesse velocidad velocita snelheid vmed mph kph kmh"
    ),
    "occupancy": _set("occupancy occ belegung occupation ocupacion"),
    "flow": _set(
        "flow flows volume vol count counts vehicles veh cars traffic intensity anzahl verkehrsstarke kfz "
        "debit intensidad intensiteit flusso vph fahrzeuge transiti trafikkmengde"
    ),
}
_QUALIFIERS = _set("total all avg average mean median hourly vehicle motor per km h hr hour min q v")
_UNITS = {
    r"\bmph\b": "mph",
    r"\bkm ?(per )?h\b|\bkph\b": "km/h",
    r"\bvph\b|\bveh\w* (per )?(h|hr|hour)\b": "veh/h",
}


def words(name: str) -> list[str]:
    """Lower-case words without accents, split at punctuation, digits and camelCase."""
    plain = "".join(c for c in unicodedata.normalize("NFKD", name) if not unicodedata.combining(c))
    return re.findall(r"[^\W\d_]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", plain).casefold())


def key(name: str) -> str:
    """Equal for names that differ only in case, accents, spacing and punctuation."""
    return "".join(words(name))


def without_unit(name: str) -> str:
    return re.sub(r"\s*[(\[].*?[)\]]", "", name)


@lru_cache(maxsize=4096)
def role(name: str) -> str:
    """One of the keys of `_ROLES`, "quality", or "" for a name that may be a value or a sensor."""
    # Digits that belong to the word, as in rain_1h, DET_ID15 and WGS84.
    spelled = re.sub(r"\b\d+ (?=[hm]\b)|(?<=id) 15\b|(?<=wgs) 84", "", " ".join(words(without_unit(name))))
    found = set(spelled.split())
    for candidate, (own, allowed) in _ROLE_WORDS.items():
        if found & own and found <= allowed:
            return candidate
    return "quality" if found & _QUALITY else ""


@lru_cache(maxsize=4096)
def quantity(name: str) -> Quantity | None:
    found = words(name)
    if role(name) or not found or found[-1] == "id":
        return None
    if found[0] in ("q", "v") and not any(word.isdigit() for word in found):  # the engineers' symbols
        return "flow" if found[0] == "q" else "speed"
    kind = next((kind for kind, known in _QUANTITIES.items() if known.intersection(found)), None)
    return "rate" if kind == "flow" and (unit(name) == "veh/h" or "rate" in found) else kind


def is_plain(name: str) -> bool:
    """Whether the name says only what is measured, as "Avg Speed" does and "Speed Street" does not."""
    rest = set(words(without_unit(name))).difference(*_QUANTITIES.values(), _FILLER, _QUALIFIERS)
    return len(name) > 1 and quantity(name) is not None and not rest


def unit(name: str) -> str:
    spelled = " ".join(words(name))
    return next((unit for pattern, unit in _UNITS.items() if re.search(pattern, spelled)), "")


def is_kind(name: str, wanted: str) -> bool:
    """Whether a column holds the quantity that a word such as "speed" or "volume" asks for."""
    kinds = {quantity(name), quantity(wanted)}
    return len(words(wanted)) == 1 and None not in kinds and (len(kinds) == 1 or kinds == {"flow", "rate"})
