"""Numbers as people write them, and the currencies of amounts."""

import polars as pl

from runner.tables.cells.text import by_distinct, is_missing_value, tidy
from runner.tables.settings import Rules

# A list, since any three capitals would make a number of a product code such as ABC 123.
_CODES = (
    "USD|EUR|GBP|JPY|CNY|RMB|CHF|CAD|AUD|NZD|HKD|SGD|INR|KRW|TWD|THB|IDR|MYR|PHP|VND|PKR|BDT|SEK|NOK|DKK|ISK|PLN|CZK|"
    "HUF|RON|BGN|RSD|RUB|UAH|KZT|TRY|ILS|AED|SAR|QAR|EGP|MAD|NGN|KES|GHS|ZAR|BRL|MXN|ARS|CLP|COP|PEN"
)
CURRENCY = rf"(?i:{_CODES}|euros?)|(?:US|R|A|C|NZ|HK)\$|\p{{Sc}}|kr\.?|zł|Kč|Ft|Fr\.|Rs\.?"
# Other names of a currency, in capitals. `kr` and `Rs` are several countries', and stay as they are.
_NAMES = (
    "$=USD US$=USD R$=BRL A$=AUD C$=CAD NZ$=NZD HK$=HKD €=EUR EURO=EUR EUROS=EUR £=GBP ¥=JPY RMB=CNY ₹=INR ₩=KRW ₽=RUB "
    "₺=TRY ₪=ILS ฿=THB ₫=VND ₴=UAH ₦=NGN ₱=PHP ₸=KZT ZŁ=PLN KČ=CZK FT=HUF FR.=CHF KR.=KR RS.=RS"
)
CODE_OF = dict(pair.split("=") for pair in _NAMES.split())
DIGIT = "[0-9\uff10-\uff19]"
CLOCK = r"^(\d+):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?$"

_NUMBER = r"^[-+]?((([1-9]\d{{0,2}})({mark}\d{{2,3}})*{mark}\d{{3}}|\d+)({point}\d*)?|{point}\d+)([eE][-+]?\d+)?$"
_TRUTH = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}


def read_currencies(text: pl.Series) -> pl.Series:
    """Return the code of each amount's currency, and null where it has none. In `$12 CAD`, the letters decide."""
    names = text.str.replace_all(r"[-+\d.,()\s]*\d[-+\d.,()\s]*", " ")  # which leaves few different texts
    found = names.drop_nulls().unique()
    written = found.str.normalize("NFKC").str.extract_all(CURRENCY)
    letters = written.list.eval(pl.element().filter(pl.element().str.contains(r"^\p{L}{3}"))).list.first()
    codes = letters.fill_null(written.list.first()).str.to_uppercase().replace(CODE_OF)
    return names.replace_strict(found, codes, default=None, return_dtype=pl.String)


def read_numbers(text: pl.Series, has_point: bool, rules: Rules) -> pl.Series:
    """Return the cells as floats: NaN where a cell is missing, and null where it is no number.

    Args:
        text: The cells.
        has_point: Whether the decimal mark is a point, or else a comma. The other one separates thousands.
        rules: The run's rules.
    """
    plain = text if has_point else text.str.replace(".", "!", literal=True).str.replace(",", ".", literal=True)
    values = plain.cast(pl.Float64, strict=False)
    if values.null_count() > text.null_count():
        values = plain.str.strip_chars().cast(pl.Float64, strict=False)
    if values.null_count() > text.null_count():  # only these cells need the slow patterns
        rows = (values.is_null() & text.is_not_null()).arg_true()
        values = values.scatter(rows, by_distinct(text.gather(rows), lambda each: _read_others(each, has_point, rules)))
    return values.set(text.is_null(), float("nan")) if text.has_nulls() else values


def is_plain(text: pl.Series) -> bool:
    """Whether every filled cell is a number as a program writes it."""
    return text.cast(pl.Float64, strict=False).null_count() == text.null_count()


def read_other_spellings(text: pl.Series) -> pl.Series:
    """Return truth values as 1 and 0, and times such as 14:30 as seconds. They count in a column known as numbers."""
    tidied = tidy(text)
    hours, minutes, seconds = tidied.str.extract_groups(CLOCK).struct.unnest().cast(pl.Float64, strict=False)
    truths = tidied.str.to_lowercase().replace_strict(_TRUTH, default=None, return_dtype=pl.Float64)
    return truths.fill_null(3600 * hours + 60 * minutes + seconds.fill_null(0))


def _read_others(text: pl.Series, has_point: bool, rules: Rules) -> pl.Series:
    """Read the cells that aren't plain numbers."""
    tidied = tidy(text)
    values = pl.repeat(None, len(text), dtype=pl.Float64, eager=True)
    if tidied.str.contains(DIGIT).any():
        values = _read_dressed(tidied, has_point, rules)
    is_infinite = tidied.str.to_lowercase().str.strip_chars_start("+-").is_in(["inf", "infinity", "∞"])
    return values.set(is_infinite.fill_null(False), float("inf")).set(is_missing_value(tidied), float("nan"))


def _read_dressed(tidied: pl.Series, has_point: bool, rules: Rules) -> pl.Series:
    """Read numbers with thousands marks, a currency, a percent sign or an accountant's minus."""
    bare = tidied.str.normalize("NFKC").str.replace("\u2212", "-")
    if rules.more_notations and bare.str.contains("[^-+0-9.,% ]").any():
        bare = bare.str.replace(rf"^([-+(]?)\s*(?:{CURRENCY})\s*", "${1}")
        bare = bare.str.replace(rf"\s*(?:{CURRENCY})([-)]?)$", "${1}")
    bare = bare.str.replace_all(r"\s*[$€£¥₹%]\s*", "")
    bare = bare.str.replace(r"^\((.*)\)$", "-${1}").str.replace(r"^(.*\d)-$", "-${1}")
    point, thousands = ".," if has_point else ",."
    mark = f"[{thousands} '\u2019_]"
    is_valid = bare.str.contains(_NUMBER.format(mark=mark, point=f"[{point}]")).fill_null(False)
    digits = bare.set(~is_valid, None).str.replace_all(mark, "").str.replace(",", ".", literal=True)
    values = digits.cast(pl.Float64, strict=False)
    if not rules.percent_as_fraction or not has_percent_sign(tidied).any():
        return values
    # Moving the exponent gives the very float that a spreadsheet stores, which dividing may miss by a bit.
    fractions = (digits + "e-2").cast(pl.Float64, strict=False).fill_null(values / 100)
    return fractions.zip_with(has_percent_sign(tidied), values)


def has_percent_sign(text: pl.Series) -> pl.Series:
    """Return where a cell is written as a percentage."""
    return text.str.contains("[%\uff05]").fill_null(False)
