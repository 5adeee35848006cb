"""What a column seems to be for: naming people, a feature, or a target of some kind."""

import re
from collections.abc import Mapping

import pandas as pd

from pmtl_bayes.data.follow_up import NO_EVENT
from pmtl_bayes.data.spellings import are_dates
from pmtl_bayes.data.views import ID_NAME

_PERSON = (
    r"u?subj(ect)?|pat(ient)?|pt|participant|person|respondent|record|case|animal|mouse|student|donor|user"
)
PERSON = re.compile(
    rf"(?i)({_PERSON})[\W_]?(id|no|nr|num|number|code|key)|subj(ect)?|patient|participant|person|mrn|ssn|seqn|pid|eid|id"
)
PERSONAL = re.compile(
    rf"(?i)((first|last|full|given|family|sur|recipient\w*|{_PERSON})[\W_]?)?name|initials|.*e-?mail.*|.*phone([\W_]?n\w+)?"
    r"|.*address|(nhs|passport|insurance|account)[\W_]?(no|num|number)|(.*[\W_])?(comments?|notes?|remarks?|free[\W_]?text)"
)
TIME = re.compile(
    r"(?i)time|days|weeks|months|years|duration|follow|surv|tte|(^|[\W_])(os|pfs|dfs|fu)($|[\W_])"
)
EVENT = re.compile(r"(?i)event|status|death|dead|died|relapse|recur|fail|fustat|mort|vital|cens")


def _is_worded(cells: pd.Series) -> bool:
    return cells.dtype.kind == "O" and pd.to_numeric(cells, errors="coerce").count() < cells.count() / 2


def is_date(cells: pd.Series) -> bool:
    return cells.dtype.kind in "Mm" or (
        cells.dtype.kind == "O" and are_dates(cells.dropna().unique()[:200].tolist())
    )


def names_people(name: str, cells: pd.Series) -> bool:
    """Whether it holds ids, names, codes or free text, by its name or by how few rows share each value."""
    if ID_NAME.search(name) or PERSON.fullmatch(name):
        return bool(ID_NAME.search(name)) or cells.nunique() > 2
    if not _is_worded(cells):
        return bool(PERSONAL.fullmatch(name)) and cells.nunique() > 20
    counts = cells.dropna().astype("str").value_counts()
    coded = counts.index.str.fullmatch(r".*@.*\..*|\D*\d[\d\W]{2,}").mean() > 0.9 and len(counts) > 20
    sparse = len(counts) > 20 and (
        counts.mean() < 2 or (counts.mean() < 15 and counts.max() < 4 * counts.median())
    )
    wordy = len(counts) > 12 and counts.index.str.count(" ").to_numpy().mean() > 3 and counts.median() < 5
    personal = bool(PERSONAL.fullmatch(name)) and (len(counts) > 2 or "mail" not in name.lower())
    return (
        personal
        or sparse
        or wordy
        or (coded and counts.max() < 10 * counts.median())
        or len(counts) == counts.sum() >= 10
    )


def group_column(columns: Mapping[str, pd.Series]) -> str | None:
    """The id that repeats, if there is one. One named for a person goes first, and then the finest."""
    candidates = {
        name: (bool(PERSON.fullmatch(name)), bool(ID_NAME.search(name)), count)
        for name, cells in columns.items()
        if (3 if PERSON.fullmatch(name) else 20)
        <= (count := cells.nunique())
        < cells.count()
        > 0.9 * len(cells)
        and not is_date(cells)
        and (ID_NAME.search(name) or PERSON.fullmatch(name) or count < 0.7 * len(cells))
    }
    return max(candidates, key=candidates.__getitem__, default=None)


def odd_cell(cells: pd.Series) -> int | None:
    """The position of the one cell that would change a target's kind, if there is one."""
    counts = cells.value_counts()
    if cells.count() < 30:
        return None
    odd = counts.index[2:] if len(counts) == 3 and counts.iloc[1] > 3 else counts.index[:0]
    if not len(odd) and cells.dtype.kind in "if":
        odd = counts.index[(counts.index % 1 != 0) | (counts.index < 0)]
    return int((cells == odd[0]).fillna(False).argmax()) if len(odd) == 1 and counts[odd[0]] == 1 else None


def survival_pair(columns: Mapping[str, pd.Series], targets: list[str]) -> tuple[str, str] | None:
    """A likely time and event, of which at least one is among the targets."""
    times = [
        n
        for n, c in columns.items()
        if TIME.search(n) and c.dtype.kind in "iuf" and c.nunique() > 7 and c.min() >= 0
    ]
    events = [
        name
        for name, cells in columns.items()
        if EVENT.search(name) and 2 <= cells.nunique() <= 5 and name not in times
        if {str(value).casefold() for value in cells.dropna().unique()} & {*NO_EVENT, "1.0", "1"}
    ]
    pairs = [(time, event) for time in times for event in events if {time, event} & set(targets)]

    def likeness(pair: tuple[str, str]) -> tuple[int, int]:
        return len(set(pair) & set(targets)), -abs(
            list(columns).index(pair[0]) - list(columns).index(pair[1])
        )

    best = max(pairs, key=likeness, default=None)
    plain = best and re.search(r"(?i)time|follow|surv|tte|^(os|pfs|dfs|fu)|to[\W_]", best[0])
    return best if best and (likeness(best)[0] == 2 or (plain and likeness(best)[1] >= -2)) else None
