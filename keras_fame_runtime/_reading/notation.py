"""How a table writes its values."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Notation:
    """What is known about a table's numbers and dates. What is `None` is told from the values.

    Attributes:
        decimal: The decimal mark.
        dates: `"day-first"` or `"month-first"`.
        missing: Further codes for a missing value.
        usual_decimal: The mark to assume where the values do not show one.
        usual_dates: The order to assume where the values do not show one.
        last_year: The latest year that two digits stand for.
        doubt_points: Whether `1.234` could well be a thousand, as it can between semicolons.
    """

    decimal: str | None = None
    dates: str | None = None
    missing: tuple[str, ...] = ()
    usual_decimal: str | None = None
    usual_dates: str | None = None
    last_year: int | None = None
    doubt_points: bool = False
