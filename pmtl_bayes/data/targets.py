"""Targets: their kinds and classes, and their labels as numbers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast, get_args

import numpy as np
import pandas as pd

from pmtl_bayes.arrays import Array, Head, Kind, Record
from pmtl_bayes.data.categories import in_order
from pmtl_bayes.data.cells import NO_INFINITY, Codes, positions_in, read_dense, read_levels, refuse_cells
from pmtl_bayes.data.follow_up import FollowUp, is_survival
from pmtl_bayes.data.limits import MAX_CLASSES, check_limit
from pmtl_bayes.data.names import Label, Name, as_list, hint, listing, plain, show
from pmtl_bayes.data.privacy import FEWEST_PEOPLE, quantiles
from pmtl_bayes.data.sources import Cells, Dtype
from pmtl_bayes.data.tables import Table
from pmtl_bayes.errors import InputError

KINDS = get_args(Kind.__value__)
SIGN_LABELS = 30  # that it takes to show that a target is never negative
LOG_GAIN = 0.1  # in nats a label, by which a log-normal must beat a normal
WIDE_COUNT = 1.4  # the sd of log(1 + y) past which experts work on that scale
PAIRS = (("no", "yes"), ("n", "y"), ("false", "true"), ("negative", "positive"), ("0", "1"))


@dataclass(frozen=True)
class Target(Record, tag="target"):
    """One target. A real one is modelled as (g - centre) / scale, where g is y or log(y + offset)."""

    name: Name
    kind: Kind
    classes: tuple[Label, ...] = ()
    dtype: str = "float64"  # of the user's labels, with "ordered" for ordered categories
    centre: float = 0.0
    scale: float = 1.0
    cap: float = float("inf")
    floor: float = -float("inf")  # see `Head`, for this and the next
    log_scale: float = 0.0
    offset: float | None = None
    follow_up: FollowUp | None = None  # of a survival target

    @property
    def head(self) -> Head:
        """A model is always given two classes at least, even if only one has a name."""
        if self.follow_up:
            return Head(self.kind, knots=self.follow_up.knots, hazards=self.follow_up.hazards)
        classes = max(2, len(self.classes)) if self.classes else 0
        return Head(self.kind, classes, self.cap, self.floor, self.log_scale)

    @property
    def columns(self) -> tuple[Name, ...]:
        """Of y."""
        return self.follow_up.columns if self.follow_up else (self.name,)

    def decode(self, values: Array) -> Array:
        """Numbers on the model's scale, in the user's units."""
        units = np.asarray(values, float) * self.scale + self.centre
        units = units if self.offset is None else np.exp(units) - self.offset
        return np.where(values <= self.floor, 0, units)

    def log_jacobian(self, labels: Array) -> Array:
        """What turns the log density of some encoded labels into that of the user's."""
        if self.follow_up:
            return self.follow_up.log_jacobian(labels)
        slope = -np.log(self.scale) - (0 if self.offset is None else labels * self.scale + self.centre)
        return np.where(labels > self.floor, slope, 0)

    @cached_property
    def typed_classes(self) -> Cells:
        """The classes, as an array of the type that the user's labels had."""
        classes = list(self.classes)
        if self.dtype in ("category", "ordered"):
            return pd.Categorical(classes, classes, ordered=self.dtype == "ordered")
        dtype = pd.api.types.pandas_dtype(self.dtype)
        return np.array(classes, dtype) if isinstance(dtype, np.dtype) else pd.array(classes, dtype)

    @classmethod
    def learn(cls, name: Name, spec: object, y: Table, applies: Array, missing: Codes) -> Target:
        """Fit to the rows that the target applies to, given what the user declared."""
        if isinstance(spec, Mapping) and is_survival(spec):
            return cls(name, "survival", follow_up=FollowUp.learn(name, spec, y, applies, missing))
        (kind, order, cap), j = _declared(name, spec), y.find(name)
        if kind not in ("real", "count"):
            codes, values = read_levels(y, j, missing)
            used = range(len(values)) if applies.all() else np.setdiff1d(codes[applies], -1)
            seen = [values[k] for k in used]
            _require_labels(name, len(seen))
            kind = kind or _infer(name, seen, y.dtype(j))
            if kind != "real":
                classes = _classes(name, kind, order, seen, y.dtype(j))
                for k, position in zip(used, positions_in(seen, classes), strict=False):
                    if position < 0 or values[k] in (np.inf, -np.inf):
                        reason = f"that is not among {listing(classes)}" if position < 0 else NO_INFINITY
                        place = y.cell(((codes == k) & applies).argmax(), j)
                        raise InputError(f"{place} holds {show(values[k])}: {reason}")
                return cls(name, kind, classes, _dtype_name(y.dtype(j), classes, seen))
        cells = np.where(applies, _numbers(y, j, missing, kind), np.nan)
        known = np.sort(cells[~np.isnan(cells)])  # so that not even rounding depends on the order of rows
        _require_labels(name, len(known))
        if kind == "real":
            return _real(name, known)
        if cap is not None:
            refuse_cells(y, j, cells, cells > cap, f"that is above the cap of {cap:g}")
        cap, spread = _evident_cap(known) if cap is None else float(cap), np.log1p(known).std()
        return cls(name, "count", cap=cap, log_scale=_rounded(spread) if spread > WIDE_COUNT else 0.0)

    def encode(self, y: Table, missing: Codes) -> tuple[Array, Array]:
        """The labels as numbers, and the rows whose label the model gives no probability."""
        if self.follow_up:
            return self.follow_up.encode(y, missing), np.zeros(len(y), bool)
        j = y.find(self.name)
        if self.classes:
            codes, values = read_levels(y, j, missing)
            positions = positions_in(values, self.classes)
            labels = np.where(positions < 0, np.nan, positions)[codes]
            return labels, np.isnan(labels) & (codes >= 0)
        cells = _numbers(y, j, missing, self.kind)
        least = 0 if self.floor > -np.inf or self.offset is not None else -np.inf
        values = cells.clip(least, self.cap)
        labels = (
            (values if self.offset is None else np.log(values + self.offset)) - self.centre
        ) / self.scale
        labels = np.where((values == 0) & (self.floor > -np.inf), self.floor, labels)
        return labels, (cells > self.cap) | (cells < least)


def _rounded(scale: float) -> float:
    """To a quarter of a doubling, so that fits on like data share their compiled code."""
    return float(2 ** (round(4 * np.log2(scale)) / 4))


def _real(name: Name, labels: Array) -> Target:
    """A target that is never negative gets a floor, and a logarithm if that is much nearer to normal."""
    if labels.min() == labels.max():
        return Target(name, "real", centre=float(labels[0]))
    target = Target(name, "real", centre=float(labels.mean()), scale=float(labels.std()))
    if labels.min() < 0 or len(labels) < SIGN_LABELS or (labels > 0).sum() < FEWEST_PEOPLE:
        return target
    offset = float(quantiles(labels[labels > 0], (0.1,))[0]) * (1 if labels.min() == 0 else 0.01)
    logs, zero = np.log(labels + offset), 0.0
    if np.log(labels.std() / logs.std()) - logs.mean() > LOG_GAIN:
        scale, zero = _rounded(logs.std()), np.log(offset)
        target = replace(target, centre=float(logs.mean()), scale=scale, log_scale=scale, offset=offset)
    floor = round(4 * (zero - target.centre) / target.scale) / 4
    if floor < -8 and target.offset is None:
        return target
    return replace(target, floor=floor, centre=float(zero - floor * target.scale))


def _require_labels(name: Name, count: int) -> None:
    if not count:
        raise InputError(f"target {show(name)} has no label: it is missing (NaN) in every row it applies to")


def declared_kind(name: Name, spec: object) -> Kind | None:
    return "survival" if is_survival(spec) else _declared(name, spec)[0]


def _declared(name: Name, spec: object) -> tuple[Kind | None, tuple[Label, ...] | None, float | None]:
    """The kind, the order of the classes and the cap, each None if it is not given."""
    options: Mapping = spec if isinstance(spec, Mapping) else {"order": spec}
    if isinstance(spec, str):
        options = {"kind": spec}
    owner = f"target {show(name)}"
    for option in options.keys() - {"kind", "order", "cap"}:
        raise InputError(
            f"{owner} has the unknown option {show(option)}; the options are kind, order and cap"
        )
    order, cap = options.get("order"), options.get("cap")
    kind = options.get("kind") or ("ordinal" if order is not None else "count" if cap is not None else None)
    if kind is not None and kind not in KINDS:
        raise InputError(
            f"{owner} has the kind {show(kind)}, which is not one of {listing(KINDS)}{hint(kind, KINDS)}"
        )
    if kind == "survival":
        raise InputError(
            f'{owner} needs its columns, as in {{"kind": "survival", "time": "days", "event": "died"}}'
        )
    if cap is not None and (
        kind != "count" or isinstance(plain(cap), str) or not cap >= 1 or cap != np.floor(cap)
    ):
        raise InputError(f"{owner} has the cap {show(cap)}, but a cap is a whole number above 0, for a count")
    if order is not None:
        order = tuple(plain(value) for value in as_list(order))
        if kind in ("real", "count") or len(set(order)) < max(2, len(order)):
            raise InputError(
                f"the order of {owner} must list two or more classes of a discrete target, once each"
            )
    return cast(Kind | None, kind), order, cap


def _infer(name: Name, values: list[Label], dtype: Dtype) -> Kind:
    declared = len(dtype.categories) if isinstance(dtype, pd.CategoricalDtype) else 0
    if declared > 2 and getattr(dtype, "ordered", False):
        return "ordinal"
    if any(isinstance(value, float) and not value.is_integer() for value in values) and not declared:
        return "real"
    if len(values) == 2 or (len(values) == 1 and len(_pair(values[0])) == 2):
        return "binary"
    if declared:
        return "binary" if declared == 2 else "categorical"
    if len(values) > 2 and all(isinstance(v, str) and not v.lstrip("-")[:1].isdigit() for v in values):
        return "categorical"
    raise InputError(
        f"the kind of target {show(name)}, with the values {listing(in_order(values))}, is in doubt: "
        f"declare it in targets as one of {listing(KINDS)}"
    )


def _classes(
    name: Name, kind: Kind, order: Sequence[Label] | None, values: list[Label], dtype: Dtype
) -> tuple[Label, ...]:
    if order is not None:  # in the labels' own spelling, where they have one
        classes = tuple(
            values[k] if k >= 0 else v for v, k in zip(order, positions_in(order, values), strict=False)
        )
    elif isinstance(dtype, pd.CategoricalDtype):
        classes = tuple(plain(value) for value in dtype.categories.tolist())
        if kind == "binary" and len(classes) != 2:
            classes = _pair(values[0]) if len(values) == 1 else tuple(c for c in classes if c in values)
        classes = classes if dtype.ordered else in_order(classes)
    else:
        classes = _pair(values[0]) if kind == "binary" and len(values) == 1 else in_order(values)
    unordered = order is None and not getattr(dtype, "ordered", False)
    if kind == "ordinal" and unordered and any(isinstance(value, str) for value in classes):
        raise InputError(
            f"ordinal target {show(name)} needs its order: list {listing(classes)} from low to high"
        )
    if kind == "binary" and len(classes) > 2:
        raise InputError(f"binary target {show(name)} has {len(classes):,} classes: {listing(classes)}")
    check_limit(
        len(classes), MAX_CLASSES, f"classes of target {show(name)}", "is it an id, or a real number?"
    )
    return classes


def _pair(value: Label) -> tuple[Label, ...]:
    """Both classes of a binary target of which one was seen, if the other is evident."""
    if not isinstance(value, str):
        pair = (-1, 1) if value == -1 else (0, 1)
        return tuple(map(type(value), pair)) if value in pair else (value,)
    spelt = ((case(no), case(yes)) for no, yes in PAIRS for case in (str.lower, str.title, str.upper))
    return next((pair for pair in spelt if value in pair), (value,))


def _dtype_name(dtype: Dtype, classes: Sequence[Label], values: Sequence[Label]) -> str:
    """The name of a type that holds all the classes, which is the labels' own if possible."""
    if isinstance(dtype, pd.CategoricalDtype):
        return "ordered" if dtype.ordered else "category"
    keeps_type = dtype.kind in "biuf" or isinstance(dtype, pd.StringDtype)
    if (
        keeps_type
        and not isinstance(dtype, pd.SparseDtype)
        and {type(c) for c in classes} == {type(values[0])}
    ):
        return str(dtype)
    return "object"


def _numbers(y: Table, j: int, missing: Codes, kind: str) -> Array:
    cells = read_dense(y, np.array([j]), missing)[:, 0].astype(float)
    refuse_cells(y, j, cells, np.isinf(cells), NO_INFINITY)
    if kind == "count":
        refuse_cells(y, j, cells, cells < 0, "a count cannot be negative")
        refuse_cells(y, j, cells, cells > np.floor(cells), 'a count is a whole number; is the target "real"?')
    return cells


def _evident_cap(labels: Array) -> float:
    """The largest count, if it is more common than the next by three standard errors, and else infinity."""
    values, times = np.unique(labels, return_counts=True)
    piled = len(values) > 2 and times[-1] - times[-2] > 3 * np.sqrt(times[-1] + times[-2])
    return float(values[-1]) if piled else np.inf
