"""Numbers written as text: decimal marks, thousands, signs and units."""

import re
from dataclasses import dataclass

import polars as pl

from epochal.tables.options import Decimal

# Other capitals before digits are a code, such as "SKU 123".
_CURRENCY = r"(?:[A-Z]{0,2}\p{Sc}|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|NZD|SEK|NOK|DKK|PLN|CZK|BRL)"
# Letters count as a unit after a space, or if well known: "12A" and "3rd" are labels.
_UNIT = rf"{_CURRENCY}|%|°[CF]?|[kmc]?[gm]|lbs?|ms|[KMGT]B| \p{{L}}[\p{{L}}/]{{0,9}}[23]?"
_PARTS = (
    rf"^(?<open>[-+(]?) ?(?<before>{_CURRENCY}?) *(?<minus>[-(]?)"
    r"(?<digits>[\d.,](?:[\d.,' ]*[\d.,])?(?:[eE][-+]?\d+)?)"
    rf"(?<trailing>-?) ?(?<after>{_UNIT})?(?<close>\)?)$"
)
_BARE = re.compile(r"[-+]?(?:\d+[.,]?\d*|[.,]\d+)(?:[eE][-+]?\d+)?", re.ASCII)
_CLOCK = (
    r"(?i)^(?<minus>-)?(?:(?<days>\d+) days?,? \+?)?(?<hours>\d{1,4}):(?<minutes>[0-5]\d)"
    r"(?::(?<seconds>[0-5]\d(?:\.\d+)?))? ?(?<half>[AP]M)?$"
)
_ISO_DURATION = (
    r"^(?<minus>-)?P(?:(?<days>\d+)D)?T(?:(?<hours>\d+)H)?(?:(?<minutes>\d+)M)?"
    r"(?:(?<seconds>\d+(?:\.\d+)?)S)?(?<half>)$"
)


def field_of(name: str) -> pl.Expr:
    return pl.col(name).cast(pl.Float64, strict=False).fill_null(0)


_HALF = pl.col("half").fill_null("").str.to_uppercase()
_HOURS = (
    pl.when(_HALF == "")
    .then(field_of("hours"))
    .otherwise(field_of("hours") % 12 + 12 * (_HALF == "PM"))
)
SECONDS_OF_DAY = _HOURS * 3600 + field_of("minutes") * 60 + field_of("seconds")


@dataclass(frozen=True)
class NumberReadings:
    """A column's values under each decimal mark (null: not a number so), and its cells' units."""

    point: pl.Series
    comma: pl.Series
    units: pl.Series

    def under(self, decimal: Decimal) -> pl.Series:
        return self.point if decimal == "." else self.comma

    def evidence(self) -> Decimal | None:
        """The mark under which more cells can be read, if there is one."""
        point, comma = self.point.count(), self.comma.count()
        return None if point == comma else "." if point > comma else ","

    def either(self) -> pl.Series:
        """The cells that read the same under both marks, or under only one. Others are null."""
        point, comma = pl.lit(self.point), pl.lit(self.comma)
        is_clear = (point == comma).fill_null(True)
        return pl.select(pl.when(is_clear).then(pl.coalesce(point, comma))).to_series()

    def by_size(self) -> Decimal | None:
        """Beside whole numbers in the hundreds, 1.376 is in the thousands."""
        typical, row = self.either().abs().median(), self.first_ambiguous()
        if row is None or not isinstance(typical, float) or typical < 100:
            return None
        return "." if abs(self.point[row]) > abs(self.comma[row]) else ","

    def first_ambiguous(self) -> int | None:
        """The first cell that is another number under each mark, as 1,234 is."""
        differing = (self.point != self.comma).arg_true()
        return int(differing[0]) if len(differing) else None


def read_numbers(text: pl.Series) -> NumberReadings:
    """Read every cell both ways."""
    tidy = text.str.normalize("NFKC").str.replace_many(
        ["\N{MINUS SIGN}", "\N{EN DASH}", "\N{RIGHT SINGLE QUOTATION MARK}"], ["-", "-", "'"]
    )
    tidy = tidy.str.replace(r"(\d[.,])--?", "${1}00")  # in 450,- the dash is no cents, and no sign
    # Beside a currency, a lone dash is how accountants write zero.
    tidy = tidy.str.replace(rf"^({_CURRENCY}) *-$|^- *({_CURRENCY})$", "${1}0${2}")
    signs = pl.concat_str("open", "minus", "trailing", "close")
    sign = (
        pl.when(signs.is_in(["", "+"]))
        .then(1.0)
        .when(signs.is_in(["-", "()"]))
        .then(-1.0)
        .otherwise(None)
    )
    parts = tidy.str.extract_groups(_PARTS).struct.unnest()
    frame = parts.select(
        point=sign * _magnitude(".", ","),
        comma=sign * _magnitude(",", "."),
        units=(pl.col("before") + pl.col("after").fill_null("")).str.strip_chars(),
    )
    return NumberReadings(frame["point"], frame["comma"], frame["units"])


def _magnitude(mark: str, thousands: str) -> pl.Expr:
    digits = pl.col("digits")
    gap = f"[{thousands}' ]"
    # Groups of two before the last are how India writes 12,34,567.
    grouped = rf"[1-9]\d{{0,2}}(?:{gap}\d{{3}})+|[1-9]\d?(?:,\d\d)+{gap}\d{{3}}"
    valid = digits.str.contains(rf"^(?:{grouped}|\d*)(?:[{mark}]\d*)?(?:[eE][-+]?\d+)?$")
    bare = digits.str.replace_all(gap, "").str.replace(mark, ".", literal=True)
    return pl.when(valid).then(bare.cast(pl.Float64, strict=False))


def number_in(cell: str) -> float | None:
    """One cell, if it is a bare number with either decimal mark."""
    return float(cell.replace(",", ".")) if _BARE.fullmatch(cell) else None


def likeliest_numbers(text: pl.Series) -> pl.Series:
    """The cells under the decimal mark that reads more of them, whatever their units."""
    numbers = text.cast(pl.Float64, strict=False)
    if not text.filter(numbers.is_null()).str.contains(r"\d").any():
        return numbers
    readings = read_numbers(text)
    return readings.under(readings.evidence() or readings.by_size() or ".")


def read_seconds(text: pl.Series) -> pl.Series:
    """Times of day and durations: 14:05, 2:05 PM, 1 day, 2:03:04 and PT5M. Others become null."""
    is_written = pl.coalesce("days", "hours", "minutes", "seconds").is_not_null()
    seconds = pl.when(is_written).then(field_of("days") * 86_400 + SECONDS_OF_DAY)
    signed = seconds * pl.when(pl.col("minus").is_null()).then(1).otherwise(-1)
    clock, iso = (
        text.str.extract_groups(pattern).struct.unnest().select(signed).to_series()
        for pattern in (_CLOCK, _ISO_DURATION)
    )
    return clock.fill_null(iso)
