"""One spelling for each subscriber's id, since an intersection compares bytes."""

import re
import unicodedata

import phonenumbers

from fleet_core.errors import InputError

_NUMBER = re.compile(r"(?:tel:)?(\+|00)?(\d{7,16})")
_PUNCTUATION = re.compile(r"[\s().\u2010-\u2015-]")


def check_region(region: str | None) -> None:
    if region and region.upper() not in phonenumbers.SUPPORTED_REGIONS:
        raise InputError(f"data.region {region!r} is no country's code. Give two letters, such as BR or US")


def normalize(subscriber: str, region: str | None = None) -> str:
    """A phone number as the digits of its international form. Any other id is only trimmed.

    A number without a country code is read as `region` dials it.
    """
    text = unicodedata.normalize("NFKC", subscriber).strip()
    match = _NUMBER.fullmatch(_PUNCTUATION.sub("", text))
    if match is None:
        return text
    digits = match[2]
    try:
        number = phonenumbers.parse(f"+{digits}" if match[1] else digits, region and region.upper())
    except phonenumbers.NumberParseException:
        return digits
    if phonenumbers.is_possible_number_with_reason(number) != phonenumbers.ValidationResult.IS_POSSIBLE:
        return digits
    return phonenumbers.format_number(number, phonenumbers.PhoneNumberFormat.E164).removeprefix("+")
