"""What a cell of text can mean besides a category: a gap, a bound, or a date."""

import re
from collections.abc import Sequence

from pmtl_bayes.data.names import Label

# The marks for a gap in SAS and Stata (. and .a), SPSS's exports, spreadsheets and the UCI repository.
GAP = r"\s*(\?|\.[A-Za-z_]?|#NULL!|#N/A|)\s*"
BOUND = r"\s*([<≤>≥])=?\s*"  # before a number

_MONTH = (
    r"(jan|ene|gen|f[eé][bv]|m[aä]a?r|mrz|a[pbv]r|ma[yig]|mei|jui?[nl]|giu|lug|a[ou][gû]|ago|se[pt]"
    r"|o[ckut]t|nov|d[eéi][czs])[^\W\d]{0,7}\.?"
)
_DAY, _YEAR = r"[0-3]?\d(st|nd|rd|th|\.)?", r"((18|19|20)\d\d)"
_CLOCK = r"[0-2]?\d:[0-5]\d(:[\d.]+)?\s*([ap]m)?\s*(z|utc|[+-][\d:]+)?"
_DATES = (
    rf"{_YEAR}[-/. ][01]?\d[-/. ][0-3]?\d",
    rf"{_YEAR}[-/](0[1-9]|1[0-2])|(0[1-9]|1[0-2])/{_YEAR}",
    rf"[0-3]?\d(?P<mark>[-/.]) ?[0-3]?\d(?P=mark) ?({_YEAR}|\d\d)",
    rf"({_DAY}[-/ ]?(de |of )?)?{_MONTH}[-/, ]*(de )?({_YEAR}|(?<![^\W\d])\d\d)|\d\d{_MONTH}\d\d",
    rf"{_MONTH}[- ]{_DAY},?[- ]{_YEAR}|{_YEAR}[-/ ]{_MONTH}([-/ ]{_DAY})?",
    rf"{_YEAR}[年년] ?\d+[月월]( ?\d+[日일])?",
)
_DATE = re.compile(rf"([^\W\d]+\.?,? )?({'|'.join(_DATES)})([t:, ]+{_CLOCK})?|{_CLOCK}", re.IGNORECASE)
_GAP, _BOUND = re.compile(GAP), re.compile(BOUND + r"([-+]?[\d.]+([eE][-+]?\d+)?)\s*")


def is_gap(value: Label) -> bool:
    return bool(_GAP.fullmatch(value)) if isinstance(value, str) else value != value


def are_dates(values: Sequence[Label]) -> bool:
    """Whether most of a column's distinct values spell a date or a time of day."""
    some = values[:200]
    return sum(bool(_DATE.fullmatch(str(value).strip()[:80])) for value in some) > 0.7 * len(some)


def bound(value: Label) -> tuple[float, float] | None:
    """For "<0.5" or ">200", the range that the true value is taken to lie in.

    It runs from the limit down by the limit's own size, to 0 for a positive one, or up by half of that.
    A model sees its middle, which for a detection limit is the usual half.
    """
    if not isinstance(value, str) or not (parts := _BOUND.fullmatch(value)) or parts[2].count(".") > 1:
        return None
    limit = float(parts[2] + "0" * parts[2].endswith("."))
    size = abs(limit) or 1.0
    return (limit - size, limit) if parts[1] in "<≤" else (limit, limit + size / 2)
