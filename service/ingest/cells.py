"""Parses the text of one cell as a missing value, a label or a number."""

import json
import math
import re
import unicodedata
from typing import Any, NamedTuple

from engine.table import to_number_label

NAN = math.nan
MAX_EXACT_INTEGER = 2**53
"""Above this magnitude, float64 cannot represent every integer."""

_NOT_AVAILABLE = r"NA N/A n/a N/a <NA> NaN nan NAN -nan -NaN NaT null NULL Null \N ?"
_SHEET_ERRORS = "#NA #N/A #DIV/0! #VALUE! #REF! #NAME? #NUM! #NULL! #SPILL! #CALC! #ERROR!"
_TRANSLATED_ERRORS = "#NV #WERT! #BEZUG! #ZAHL! #VALEUR! #NOMBRE! #¡DIV/0! #¡VALOR!"
DEFAULT_MISSING_MARKERS = frozenset(f"{_NOT_AVAILABLE} {_SHEET_ERRORS} {_TRANSLATED_ERRORS}".split())
PLACEHOLDERS = frozenset(
    ["-", "--", "---", "\u2013", "\u2014", ".", "..", "na", "n.a.", "n/a", "nan", "missing"]
)
"""Lower-case texts that are missing values in a number or date column, and labels in any other."""

BOOLEANS = {"true": True, "false": False}
LENIENT_BOOLEANS = (
    BOOLEANS | dict.fromkeys(("yes", "y", "t", "1"), True) | dict.fromkeys(("no", "n", "f", "0"), False)
)

UNIT_PATTERN = (
    "kg|mg|µg|g|lbs?|oz|km|cm|mm|µm|nm|m|m2|m²|m3|m³|ft|mi|ms|sec|s|min|hrs?|h|days?|months?|years?|yrs?|"
    "ml|mL|l|L|°C|°F|°|Hz|kHz|MHz|GHz|kWh|kW|W|V|kPa|hPa|Pa|bar|psi|mmHg|bpm|rpm|mph|km/h|m/s|mg/d?[lL]|"
    "ppm|kcal|[kKMGT]B"
)
_CURRENCY_SYMBOLS = "$ € £ ¥ ₹ ₩ ₽ ₺ R$ US$ A$ C$ kr kr. zł Kč Rs Rs. USD EUR GBP CHF SEK NOK DKK PLN"
CURRENCIES = frozenset(_CURRENCY_SYMBOLS.split())
CURRENCY_PATTERN = "|".join(map(re.escape, sorted(CURRENCIES, reverse=True)))
AMBIGUOUS_NUMBER_PATTERN = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"
"""Matches a number whose only separator may be either a decimal mark or a thousands separator."""

CODE_PATTERN = r"0\d[\d.]*|\d+[eE]\d+"
"""Matches digits that are more often a code than a number, such as 042.1 and 1E5."""

_PADDING_CHARACTERS = " \0\ufeff\u200b"
_TO_ASCII = {code + 0xFEE0: code for code in range(0x21, 0x7F)} | str.maketrans(
    {"\u2212": "-", "\u2013": "-", "\u2019": "'", "\u2009": " "}
)
_NUMBER = re.compile(
    rf"(?P<sign>[+-]?) ?(?P<before>{CURRENCY_PATTERN})? *(?P<late_sign>-?)(?P<digits>[.,]?\d(?:[\d.,' ]*[\d.,])?)"
    rf"(?P<exponent>[eE][+-]?\d+)?(?P<minus>-?)"
    rf"(?P<after> ?(?:%|{CURRENCY_PATTERN})| (?:{UNIT_PATTERN})|(?=..)(?:{UNIT_PATTERN}))?",
    re.ASCII,
)
_DIGITS_BY_DECIMAL_MARK = {
    decimal: re.compile(
        rf"(\d*|[1-9]\d{{0,2}}(?P<group>[{other}' ])(?:\d\d(?P=group))*\d{{3}}(?:(?P=group)\d{{3}})*)"
        rf"(?:[{decimal}](?P<fraction>\d*))?"
    )
    for decimal, other in (".,", ",.")
}
_ACCOUNTING = re.compile(rf"({CURRENCY_PATTERN}) *(?:-|(\(.*\)))|- *({CURRENCY_PATTERN})")
"""Matches a spreadsheet's accounting format: `$  -` is zero, and `$ (5)` is negative."""
_INTEGER = re.compile(r"[+-]?\d+", re.ASCII)
_LOSES_DIGITS = re.compile(r"0\d+|[+-]?\d{16,}|\d+[eE]\d{3,}", re.ASCII)
_INFINITY = re.compile(r"[+-]?(inf|infinity|∞)", re.IGNORECASE)
_MAX_NUMBER_LENGTH = 400


class Number(NamedTuple):
    """A cell's value with a decimal point and with a decimal comma. Each is NaN if the cell does not parse so."""

    with_point: float
    with_comma: float
    unit: str = ""
    thousands_separator: str = ""


NOT_A_NUMBER = Number(NAN, NAN)


def clean_text(text: str) -> str:
    """Return `text` without padding, in Unicode form NFC, with non-breaking spaces replaced by spaces."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", text).replace("\xa0", " ").replace("\u202f", " ")
    return text.strip().strip(_PADDING_CHARACTERS)


def to_cell_text(value: Any) -> str:
    """Return the JSON `value` as the text of a cell. None and NaN give an empty string."""
    if isinstance(value, str):
        return value
    if value is None or value != value:
        return ""
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, float):
        return str(to_number_label(value))
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def to_unambiguous_cell_text(value: Any) -> str:
    """Return `to_cell_text(value)`, but 1.234 as 1.2340, so that its point cannot be a thousands separator."""
    text = to_cell_text(value)
    return text + "0" if isinstance(value, float) and re.match(AMBIGUOUS_NUMBER_PATTERN, text) else text


def parse_number(text: str) -> Number:
    """Return the values, unit and thousands separator of `text`, or `NOT_A_NUMBER`."""
    if len(text) > _MAX_NUMBER_LENGTH:
        return NOT_A_NUMBER
    if _INTEGER.fullmatch(text):
        return Number(float(text), float(text))
    if not text.isascii():
        text = text.translate(_TO_ASCII)
    if accounting_match := _ACCOUNTING.fullmatch(text):
        text = (
            f"({accounting_match[1]}{accounting_match[2][1:]}"
            if accounting_match[2]
            else f"{accounting_match[1] or accounting_match[3]}0"
        )
    in_brackets = text.startswith("(") and text.endswith(")")
    match = _NUMBER.fullmatch(text[1:-1] if in_brackets else text)
    if not match:
        value = math.inf if _INFINITY.fullmatch(text) else NAN
        return Number(value, value)
    sign, prefix, sign_after_prefix, digits, exponent, trailing_minus, suffix = match.groups("")
    signs = sign + sign_after_prefix + trailing_minus + "-" * in_brackets
    if len(signs) > 1 or (prefix and suffix):
        return NOT_A_NUMBER
    values, thousands_separator = [], ""
    for pattern in _DIGITS_BY_DECIMAL_MARK.values():
        parts = pattern.fullmatch(digits)
        if parts is None or (exponent and parts["group"]):
            values.append(NAN)
            continue
        integer_part = parts[1].replace(parts["group"], "") if parts["group"] else parts[1]
        thousands_separator = parts["group"] or thousands_separator
        values.append(float(f"{signs}{integer_part}.{parts['fraction'] or 0}{exponent}"))
    return Number(values[0], values[1], prefix or suffix.strip(), thousands_separator)


def parse_number_or_nan(text: str) -> float:
    """Return the value of `text` with a decimal point, or else with a decimal comma, or NaN."""
    number = parse_number(text)
    return number.with_comma if math.isnan(number.with_point) else number.with_point


def is_code(text: str) -> bool:
    """Return True if parsing `text` as a number would lose digits, as for 007 or an id too long for float64."""
    if not _LOSES_DIGITS.fullmatch(text):
        return False
    if "e" in text.lower():
        return math.isinf(float(text))
    return text[0] == "0" or len(text) > 20 or abs(int(text)) > MAX_EXACT_INTEGER


def quote_text(text: str) -> str:
    """Return the repr of `text`, truncated to 60 characters for use in a message."""
    return repr(text if len(text) <= 60 else text[:57] + "...")
