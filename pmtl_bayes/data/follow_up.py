"""A survival target's columns: a time, an event, and perhaps a time of entry."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from pmtl_bayes.arrays import Array, Record
from pmtl_bayes.data.categories import in_order
from pmtl_bayes.data.cells import Codes, positions_in, read_dense, read_levels, refuse_cells, refuse_infinity
from pmtl_bayes.data.names import Label, Name, as_list, hint, listing, plain, show
from pmtl_bayes.data.privacy import quantiles
from pmtl_bayes.data.tables import Table
from pmtl_bayes.errors import InputError
from pmtl_bayes.models.families import survival

OPTIONS = ("kind", "time", "event", "entry", "censored", "causes")
NO_EVENT = ("0", "0.0", "false", "no", "n", "none", "censored", "censor", "alive", "living", "0:living")
EVENTS_PER_INTERVAL = 12


def is_survival(spec: object) -> bool:
    return isinstance(spec, Mapping) and (
        spec.get("kind", "survival") == "survival" and bool({"time", "event"} & {*spec})
    )


def declared_columns(name: Name, spec: Mapping[str, Name]) -> tuple[Name, ...]:
    """The time, the event and any entry."""
    for option in spec.keys() - set(OPTIONS):
        raise InputError(
            f"target {show(name)} has the unknown option {show(option)}; the options are {', '.join(OPTIONS)}"
        )
    if "time" not in spec or "event" not in spec or spec["time"] == spec["event"]:
        raise InputError(f"survival target {show(name)} must name two columns, as its time and its event")
    return tuple(spec[key] for key in ("time", "event", "entry") if key in spec)


@dataclass(frozen=True)
class FollowUp(Record, tag="follow_up"):
    columns: tuple[Name, ...]
    censored: tuple[Label, ...]  # what the event column holds where there was none
    causes: tuple[Label, ...]
    knots: tuple[float, ...] = ()  # see `Head`, for this and the next
    hazards: tuple[tuple[float, ...], ...] = ()

    @classmethod
    def learn(
        cls, name: Name, spec: Mapping[str, Name], y: Table, applies: Array, missing: Codes
    ) -> FollowUp:
        columns = declared_columns(name, spec)
        for column in columns:
            if y.find(column) < 0:
                raise InputError(
                    f"target {show(name)} names {show(column)}, which is not in y{hint(column, y.names)}"
                )
        named = cls(columns, *_outcomes(name, spec, read_levels(y, y.find(columns[1]), missing)[1]))
        time, cause, entry = (part[applies] for part in named._read(y, missing))
        time, cause, entry = (part[~np.isnan(time + cause)] for part in (time, cause, entry))
        if not (cause > 0).any() or not time.any():
            raise InputError(
                f"survival target {show(name)} has no event after time 0: every row is censored or unknown"
            )
        count = int(np.clip((cause > 0).sum() // EVENTS_PER_INTERVAL, 1, survival.MOST_INTERVALS))
        end = quantiles(time, (1.0,))[0]
        inner = quantiles(time[cause > 0], np.arange(1, count) / count)
        knots = (0.0, *inner[(inner > 0) & (inner < end)].tolist(), float(end))
        labels = survival.pack(knots, time, cause, entry)
        hazards = survival.life_table(len(knots) - 1, len(named.causes), labels, np.ones(len(labels))).round(
            2
        )
        return replace(named, knots=knots, hazards=tuple(map(tuple, hazards.tolist())))

    def _read(self, y: Table, missing: Codes) -> tuple[Array, Array, Array]:
        """The time, the cause from 1 or else 0, and the entry. The first two are NaN where unknown."""
        time, event, entry = [*map(y.find, self.columns), -1][:3]
        for j in (time, entry):
            if j >= 0 and y.kinds[j] in "Mm":
                raise InputError(
                    f"column {show(y.names[j])} holds dates or durations; turn it into a number, such as days"
                )
        times = read_dense(y, np.array([time, entry]), missing).astype(float)
        refuse_infinity(y, np.array([time, entry]), times)
        for j, cells in zip((time, entry), times.T, strict=True):
            refuse_cells(y, j, cells, cells < 0, "a time cannot be negative")
        refuse_cells(
            y, entry, times[:, 1], times[:, 1] > times[:, 0], "a row cannot enter after its own time"
        )
        codes, values = read_levels(y, event, missing)
        places = positions_in(values, (*self.censored, *self.causes))
        if (odd := (places[codes] < 0) & (codes >= 0)).any():
            raise InputError(
                f"{y.cell(odd.argmax(), event)} holds {show(values[codes[odd.argmax()]])}, "
                "which is neither an "
                f"event ({listing(self.causes)}) nor censored ({listing(self.censored)})"
            )
        cause = np.where(codes < 0, np.nan, (places[codes] - len(self.censored) + 1).clip(0))
        return times[:, 0], cause, np.nan_to_num(times[:, 1])

    def encode(self, y: Table, missing: Codes) -> Array:
        return survival.pack(self.knots, *self._read(y, missing))

    def decode(self, labels: Array) -> tuple[Array, Array]:
        """Each label's time, and its value in the event column."""
        steps, cause, _ = survival.unpack(labels)
        outcomes = np.array([self.censored[0], *self.causes, np.nan], object)
        return survival.time_of(self.knots, steps), outcomes[np.nan_to_num(cause, nan=-1).astype(int)]

    def log_jacobian(self, labels: Array) -> Array:
        steps, cause, _ = survival.unpack(np.nan_to_num(labels).astype(int))
        return np.where(cause > 0, -np.log(np.diff(self.knots))[(steps - 1) // survival.STEPS], 0)


def _outcomes(
    name: Name, spec: Mapping[str, Name], values: list[Label]
) -> tuple[tuple[Label, ...], tuple[Label, ...]]:
    """The values that mean "censored", and the causes."""
    owner = f"the event column {show(spec['event'])} of target {show(name)}"
    if "censored" in spec:
        censored = tuple(map(plain, as_list(spec["censored"])))
    else:
        censored = in_order(value for value in values if str(value).casefold() in NO_EVENT)
        if not censored and len(values) > 1:
            raise InputError(
                f"{owner} holds {listing(in_order(values))}; say which means no event, as censored=..."
            )
    censored = censored or (0,)
    causes = in_order(v for v, k in zip(values, positions_in(values, censored), strict=False) if k < 0)
    causes = tuple(map(plain, as_list(spec["causes"]))) if "causes" in spec else causes
    if len(causes) >= survival.CAUSES or any(isinstance(v, float) and (v < 0 or v % 1) for v in causes):
        raise InputError(
            f"{owner} holds {listing(causes)}, and not a few causes; are time and event swapped?"
        )
    return censored, causes
