"""The time zone that ends a date's text."""

import pandas as pd

from keras_fame_runtime._messages import first_cell
from keras_fame_runtime._reading.text import TEXT, matches

# Of the names that several countries use, BST is the British one, and those of North America are as
# in RFC 5322. IST is left out, since India, Ireland and Israel all write it.
_NAMES = {
    "-10:00": "HST",
    "-09:00": "AKST",
    "-08:00": "PST AKDT",
    "-07:00": "MST PDT",
    "-06:00": "CST MDT",
    "-05:00": "EST CDT",
    "-04:00": "EDT",
    "-03:00": "BRT",
    "+00:00": "UTC GMT WET",
    "+01:00": "CET MEZ WEST BST WAT",
    "+02:00": "CEST MESZ EET SAST CAT",
    "+03:00": "EEST MSK EAT",
    "+05:00": "PKT",
    "+07:00": "WIB",
    "+08:00": "HKT SGT AWST",
    "+09:00": "JST KST",
    "+09:30": "ACST",
    "+10:00": "AEST",
    "+10:30": "ACDT",
    "+11:00": "AEDT",
    "+12:00": "NZST",
    "+13:00": "NZDT",
}
_OFFSETS = {name: offset for offset, names in _NAMES.items() for name in names.split()}


def with_offsets(dates: pd.Series) -> pd.Series:
    """The texts with an offset such as +02:00 for the name of a zone."""
    # The parser would read UTC+01:00 as POSIX does, with the opposite sign.
    dates = dates.str.replace(r"(?i) ?(?:UTC|GMT)([-+])", r"\1", regex=True)
    dates = dates.str.replace(r"(:\d.*[-+]\d\d:?\d\d) \(?[A-Z]{3,5}\)?$", r"\1", regex=True)
    if not (is_named := matches(dates, r".*\d:\d.*[\d ][a-z]{3,5}")).any():
        return dates
    parts = dates[is_named].str.extract(r"(?P<moment>.*?) ?(?P<zone>[A-Za-z]{3,5})$")
    offsets = parts["zone"].str.upper().astype(object).map(_OFFSETS)
    if offsets.isna().any():
        raise ValueError(
            f"{first_cell(dates[is_named][offsets.isna()])} ends in a time zone that is unknown or "
            "has several meanings. Write its offset instead, as in +05:30."
        )
    return dates.mask(is_named, parts["moment"] + offsets.astype(TEXT))
