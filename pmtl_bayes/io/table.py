"""A file's cells before they are typed."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import pyarrow as pa

from pmtl_bayes.arrays import Array
from pmtl_bayes.data.names import hint
from pmtl_bayes.errors import InputError
from pmtl_bayes.io.header import ROW_NAMES, fold, is_glob, matches


def is_text(cells: pa.Array) -> bool:
    return pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type)


@dataclass(frozen=True)
class Table:
    """Named columns of text, or of the types that the file itself stores."""

    source: str  # the file, as messages name it
    names: list[str]
    columns: list[pa.Array]
    rows: Array  # each row's number in the file, as a spreadsheet would show it
    decimal: str | None = None  # the decimal mark to assume when no cell shows it
    typed: bool = False  # the file stores types and nulls, so its text is neither a number nor a gap
    stored: list[pa.ChunkedArray] | None = None  # the columns in the file's very types, where those differ

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, name: str) -> pa.Array:
        return self.columns[self.position(name)]

    def __contains__(self, name: str) -> bool:
        return fold(name) in self._positions

    @cached_property
    def _positions(self) -> dict[str, list[int]]:
        positions = defaultdict(list)
        for at, name in enumerate(self.names):
            if name:
                positions[fold(name)].append(at)
        return dict(positions)

    def position(self, name: str) -> int:
        """Where a column is. Its exact name wins over one that differs in case or spacing."""
        if name not in self:
            raise InputError(f"{self.source} has no column {name!r}{hint(name, self.names)}")
        alike = self._positions[fold(name)]
        found = [at for at in alike if self.names[at] == name] or alike
        if len(found) > 1:
            raise InputError(
                f"{self.source}: columns {found[0] + 1} and {found[1] + 1} are both called {name!r}"
            )
        return found[0]

    def select(self, patterns: Sequence[str], reserved: Collection[str] = ()) -> list[str]:
        """The columns that names and glob patterns stand for. No pattern takes a reserved column."""
        taken = {"", ROW_NAMES, *(self.names[self.position(name)] for name in reserved if name in self)}
        chosen: dict[int, str] = {}
        for pattern in patterns:
            if pattern in self or not is_glob(pattern):
                chosen[self.position(pattern)] = pattern
                continue
            found = [name for name in self.names if name not in taken and matches(name, pattern)]
            if not found:
                advice = hint(pattern, self.names)
                raise InputError(f"{self.source} has no column that matches {pattern!r}{advice}")
            for name in found:
                chosen.setdefault(self.position(name), name)
        return list(chosen.values())

    def keep(self, mask: Array) -> Table:
        """The table with only the marked rows."""
        if mask.all():
            return self
        marked = pa.array(mask)
        return replace(
            self, columns=[cells.filter(marked) for cells in self.columns], rows=self.rows[mask], stored=None
        )

    def error(self, name: str, at: int, problem: str) -> InputError:
        """An error about one cell."""
        return InputError(f"{self.source}, row {self.rows[at]}, column {name!r}: {problem}")
