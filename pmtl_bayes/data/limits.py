"""The largest inputs that are accepted. Past them a call is refused at once, before memory runs out."""

from numbers import Integral

from pmtl_bayes.errors import InputError

MAX_COLUMNS = 1_000_000  # feature columns, over all views
MAX_TARGETS = 10_000
MAX_CLASSES = 1_000  # of one target, or of one categorical column
MAX_DRAWS = 100_000
MAX_CHAINS = 64
MAX_CELLS = 1_000_000_000  # of one dense array: a view, or draws x rows x targets


def check_limit(count: int, limit: int, what: str, advice: str = "") -> None:
    """Refuse more than `limit` of something."""
    if count > limit:
        raise InputError(
            f"{count:,} {what} are more than the limit of {limit:,}" + (advice and f"; {advice}")
        )


def check_draws(draws: int, cells_per_draw: int = 1) -> None:
    """Refuse a number of draws that is not a positive whole number, or whose result would be too large."""
    if isinstance(draws, bool) or not isinstance(draws, Integral) or draws < 1:
        raise InputError(f"draws must be a whole number of at least 1, not {draws!r}")
    check_limit(draws, MAX_DRAWS, "draws")
    check_limit(
        int(draws) * cells_per_draw, MAX_CELLS, "drawn values", "ask for fewer draws or rows at a time"
    )
