"""The currency that an amount is written with."""

import polars as pl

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


def read_currencies(text: pl.Series) -> pl.Series:
    """Return the code of each amount's currency, and null where it has none. In `$12 CAD`, the letters decide."""
    names = text.str.replace_all(r"[-+\d.,()\s]*\d[-+\d.,()\s]*", " ")  # which leaves few different texts
    found = names.drop_nulls().unique()
    written = found.str.normalize("NFKC").str.extract_all(CURRENCY)
    letters = written.list.eval(pl.element().filter(pl.element().str.contains(r"^\p{L}{3}"))).list.first()
    codes = letters.fill_null(written.list.first()).str.to_uppercase().replace(CODE_OF)
    return names.replace_strict(found, codes, default=None, return_dtype=pl.String)
