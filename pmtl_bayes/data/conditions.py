"""Conditions on columns that say which rows a view or a target applies to."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real

import numpy as np

from pmtl_bayes.arrays import Array, Record
from pmtl_bayes.data.cells import Codes, positions_in, read_dense, read_levels
from pmtl_bayes.data.names import Label, Name, as_list, as_mapping, hint, listing, plain, show, warn
from pmtl_bayes.data.tables import Table
from pmtl_bayes.errors import InputError


@dataclass(frozen=True)
class Condition(Record, tag="condition"):
    """A column is one of `values` or, if that is None, between `low` and `high` inclusive."""

    column: Name
    values: tuple[Label, ...] | None = None
    low: float = -np.inf
    high: float = np.inf

    def fails(self, table: Table, missing: Codes) -> Array:
        """The rows that are known not to meet the condition, in any table that has the column."""
        failed = np.zeros(len(table), bool)
        for key in table.sources:
            j = table.find(self.column, [key])
            if self.values is None:
                cells = read_dense(table, np.array([j]), missing)[:, 0]
                failed |= (cells < self.low) | (cells > self.high)
            else:
                codes, values = read_levels(table, j, missing)
                failed |= (codes >= 0) & (positions_in(values, self.values)[codes] < 0)
        return failed


def read_conditions(applies: object, names: list[Name], table: Table) -> dict[Name, tuple[Condition, ...]]:
    """Check the `applies` option against the names of the views and targets, and the training table."""
    found = {}
    for name, rules in as_mapping(applies, "applies", '{"pregnancy": {"sex": ["female"]}}').items():
        if name not in names:
            raise InputError(f"applies names {show(name)}, which is no view or target{hint(name, names)}")
        owner = f"the condition for {show(name)}"
        columns = as_mapping(rules, owner, '{"sex": ["female"], "age": {"min": 12}}')
        found[name] = tuple(_condition(owner, column, rule, table) for column, rule in columns.items())
    return found


def _condition(owner: str, column: Name, rule: object, table: Table) -> Condition:
    if (j := table.find(column)) < 0:
        raise InputError(f"{owner} names {show(column)}, which is not in X{hint(column, table.names)}")
    if isinstance(rule, Mapping):
        if not rule or rule.keys() - {"min", "max"} or not all(isinstance(v, Real) for v in rule.values()):
            raise InputError(f"{owner} must bound {show(column)} by numbers named min and max, not {rule!r}")
        return Condition(column, None, float(rule.get("min", -np.inf)), float(rule.get("max", np.inf)))
    values = tuple(plain(value) for value in as_list(rule))
    seen = table.levels(j)[1]
    unseen = [value for value, k in zip(values, positions_in(values, seen), strict=False) if k < 0]
    message = f"{owner} lists {listing(unseen) or 'nothing'}, which column {show(column)} never holds"
    if len(unseen) == len(values):
        raise InputError(f"{message}; it holds {listing(seen)}")
    if unseen:
        warn(message + hint(unseen[0], seen))
    return Condition(column, values)
