"""Numbers written as text: decimal marks, thousands, signs and units."""

from dataclasses import dataclass

import polars as pl

from epochal.tables.options import Decimal

_CURRENCY = r"(?:[A-Z]{0,2}\p{Sc})"
# Letters count as a unit after a space, or if well known: "12A" and "3rd" are labels.
_UNIT = rf"{_CURRENCY}|%|°[CF]?|[kmc]?[gm]|lbs?|ms|[KMGT]B| \p{{L}}[\p{{L}}/]{{0,9}}[23]?"
_PARTS = (
    rf"^(?<open>[-+(]?) ?(?<before>{_CURRENCY}?) ?(?<minus>-?)"
    r"(?<digits>[\d.,](?:[\d.,' ]*[\d.,])?(?:[eE][-+]?\d+)?)"
    rf"(?<trailing>-?) ?(?<after>{_UNIT})?(?<close>\)?)$"
)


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

    def first_ambiguous(self) -> int | None:
        """The first cell that is another number under each mark, as 1,234 is."""
        differing = self.point.ne_missing(self.comma).arg_true()
        return int(differing[0]) if len(differing) else None


def read_numbers(text: pl.Series) -> NumberReadings:
    """Read every cell both ways."""
    tidy = text.str.normalize("NFKC").str.replace_many(
        ["\N{MINUS SIGN}", "\N{EN DASH}", "\N{RIGHT SINGLE QUOTATION MARK}"], ["-", "-", "'"]
    )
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
