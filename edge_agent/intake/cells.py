"""What the text of one cell is: nothing, a number, a date, a time of day or just text."""

import re
import unicodedata
from datetime import date, datetime
from functools import lru_cache
from typing import Literal, NamedTuple

Kind = Literal["blank", "number", "date", "clock", "text"]
ORDERS = ("dmy", "mdy", "ymd")
BLANKS = frozenset(
    (
        "",
        "-",
        "--",
        "\u2013",
        "\u2014",
        ".",
        "?",
        "na",
        "n/a",
        "#n/a",
        "n.a.",
        "nan",
        "null",
        "none",
        "\\n",
        "<na>",
    )
)

_NUMBER = re.compile(r"[+\-\u2212]?(\d[\d.,' ]*|[.,]\d+)(e[+-]?\d+)?%?", re.IGNORECASE)
_CLOCK = re.compile(
    r"(?:(?<![\d:])|(?<=\d{4}:))(\d{1,2})(?:[:h](\d\d)(?::(\d\d(?:[.,]\d+)?))?|(?= ?[ap]m\b))"
    r" ?(?:([ap])\.?m\b\.?)?"
    r"(?: ?(z|utc|gmt)\b)?(?: ?([+-]\d\d)(?::?(\d\d))?$)?"
)
_DATE_THEN_CLOCK = re.compile(r"([\d./-]{6,10})[ T](\d\d?:[\d:.]+(?:Z| [AP]M|\+[\d:]+)?)")
_SPAN_END = re.compile(r"( - | ?\u2013 ?| to | bis )\d\d?:\d\d.*$")
_WEEKDAY = re.compile(r"\b(mon|tue|wed|thu|fri|sat|sun)[a-z]*|(?<=\d)(st|nd|rd|th)\b|(?<=\d)t\b|\buhr\b")
_FORMATS = {
    "": ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y", "%Y %b %d"),
    "dmy": ("%d %m %Y", "%d %m %y"),
    "mdy": ("%m %d %Y", "%m %d %y"),
    "ymd": ("%y %m %d",),
}


class Clock(NamedTuple):
    second: int  # of the day
    offset_s: int | None  # from UTC


def tidy(text: str) -> str:
    """One spelling of accents, and single plain spaces."""
    return " ".join(unicodedata.normalize("NFC", text).replace("\ufeff", "").replace("\0", "").split())


def kind(text: str) -> Kind:
    text = tidy(text).lower()
    if text in BLANKS:
        return "blank"
    if _NUMBER.fullmatch(text) and not re.match(r"\d+\.\d\d?\.\d", text):
        return "number"
    if len(text) > 60:
        return "text"
    day, clock = split_stamp(text)
    if any(days is not None for days in read_day(day)):
        return "date"
    return "clock" if clock and not day else "text"


def split_stamp(text: str) -> tuple[str, Clock | None]:
    """The date's text and the time of day. Of a span such as 08:00-08:15, the beginning."""
    # Most stamps are a date and a time, each of which recurs far more often than the two together.
    if plain := _DATE_THEN_CLOCK.fullmatch(text):
        rest, clock = _split_stamp(plain[2])
        if clock and not rest:
            return plain[1], clock
    return _split_stamp(text)


@lru_cache(maxsize=1 << 13)
def _split_stamp(text: str) -> tuple[str, Clock | None]:
    text = _SPAN_END.sub("", text.strip().lower())
    if span := re.fullmatch(r"(\d\d?:\d\d(?::\d\d)?(?: ?[ap]m)?)-\d\d?:\d\d(?::\d\d)?(?: ?[ap]m)?", text):
        text = span[1]
    match = _CLOCK.search(text)
    if not match:
        return text, None
    hour, minute, second = int(match[1]), int(match[2] or 0), float((match[3] or "0").replace(",", "."))
    if hour > (12 if match[4] else 24) or minute > 59 or second >= 61:
        return text, None
    if match[4]:
        hour = hour % 12 + 12 * (match[4] == "p")
    offset_s = 0 if match[5] else None
    if match[6]:
        offset_s = int(match[6]) * 3600 + int(match[6][0] + (match[7] or "0")) * 60
    rest = f"{text[: match.start()]} {text[match.end() :]}".strip()
    return rest, Clock(hour * 3600 + minute * 60 + round(second), offset_s)


@lru_cache(maxsize=1 << 14)
def read_day(text: str) -> tuple[int | None, ...]:
    """Days since 1970 under each of `ORDERS`; None where the text is no date in that order."""
    parts = re.findall(r"[^\W\d_]+|\d+", _WEEKDAY.sub(" ", text))
    if len(parts) == 1 and len(parts[0]) == 8:
        parts = [parts[0][:4], parts[0][4:6], parts[0][6:]]
    if len(parts) != 3:
        return (None,) * len(ORDERS)
    plain = _try_formats(" ".join(parts), "")
    return tuple(_try_formats(" ".join(parts), order) if plain is None else plain for order in ORDERS)


def _try_formats(text: str, order: str) -> int | None:
    for form in _FORMATS[order]:
        try:
            return (datetime.strptime(text, form).date() - date(1970, 1, 1)).days
        except ValueError:
            continue
    return None
