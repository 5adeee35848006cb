"""One table as the user holds it, read as numbers or as levels."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse

from pmtl_bayes.arrays import Array, Block
from pmtl_bayes.data.limits import MAX_COLUMNS, check_limit
from pmtl_bayes.data.names import Label, Name, plain, show
from pmtl_bayes.errors import InputError
from pmtl_bayes.inputs import Matrix

type Dtype = np.dtype | pd.api.extensions.ExtensionDtype
type Cells = Array | pd.api.extensions.ExtensionArray  # one column

FEW_CELLS = 2_000  # up to which one conversion of a frame is quicker than taking out its columns


@dataclass(frozen=True)
class Source:
    """A DataFrame or a numeric matrix. `ids` is None, and `named` False, where there are only positions."""

    original: Matrix
    data: Matrix
    names: list[Name]
    named: bool
    ids: pd.Index | None

    def __len__(self) -> int:
        return self.data.shape[0]

    @property
    def is_frame(self) -> bool:
        return isinstance(self.data, pd.DataFrame)

    @cached_property
    def positions(self) -> dict[Name, int]:
        return {name: j for j, name in enumerate(self.names)}

    @cached_property
    def dtypes(self) -> list[Dtype]:
        return self.data.dtypes.tolist() if self.is_frame else [self.data.dtype] * len(self.names)

    @cached_property
    def kinds(self) -> Array:
        """NumPy's letter for each column's type, with "i" for all integers."""
        return np.array(["i" if dtype.kind == "u" else dtype.kind for dtype in self.dtypes], "U1")

    @cached_property
    def numeric(self) -> Array:
        return (self.kinds == "f") | (self.kinds == "i") | (self.kinds == "b")

    @cached_property
    def _matrix(self) -> tuple[Block, Array]:
        """The numeric columns in one matrix, and each column's place in it."""
        places = np.cumsum(self.numeric) - 1
        if not self.is_frame:
            return self.data, places
        frame = self.data if self.numeric.all() else self.data.take(np.flatnonzero(self.numeric), axis=1)
        dtypes = {dtype for dtype, numeric in zip(self.dtypes, self.numeric, strict=True) if numeric}
        if all(isinstance(dtype, np.dtype) for dtype in dtypes):
            return frame.to_numpy(np.result_type(np.float32, *dtypes)), places
        return frame.to_numpy(float, na_value=np.nan), places

    def numbers(self, columns: Array) -> Block:
        """Some numeric columns, as floats. The result may share memory with the user's data."""
        matrix, places = self._matrix
        chosen = places[columns]
        if not (chosen[1:] - chosen[:-1] == 1).all():
            matrix = matrix[:, chosen]
        elif len(chosen) < matrix.shape[1]:
            matrix = matrix[:, chosen[0] : chosen[-1] + 1]
        return matrix.astype(np.result_type(np.float32, matrix.dtype), copy=False)

    def cells(self, j: int) -> Cells:
        """One column, in its own type."""
        if self.is_frame:
            return self.data[self.data.columns[j]].array
        return self.data[:, [j]].toarray()[:, 0] if sparse.issparse(self.data) else self.data[:, j]

    @cached_property
    def _objects(self) -> Array:
        return self.data.to_numpy(object)

    def levels(self, j: int) -> tuple[Array, list[Label]]:
        """One column as codes, with -1 for missing, and the distinct values that they stand for."""
        if self.numeric[j] and len(self) > 1 and (flags := self._flags(j)) is not None:
            return flags
        small = self.is_frame and self.data.size <= FEW_CELLS
        if small and len(self) == 1 and type(lone := self._objects[0, j]) is str:
            return np.zeros(1, np.intp), [lone]
        try:
            codes, values = pd.factorize(self._objects[:, j] if small else self.cells(j))
        except TypeError, NotImplementedError:
            name = show(self.names[j])
            raise InputError(f"column {name} holds lists or the like, not single values") from None
        merged, labels = pd.factorize(np.array([plain(value) for value in values.tolist()], object))
        return np.append(merged, -1)[codes], labels.tolist()

    def _flags(self, j: int) -> tuple[Array, list[Label]] | None:
        """The levels of a column of both zeros and ones, without pandas: there may be thousands of them."""
        matrix, places = self._matrix
        if not isinstance(matrix, np.ndarray):
            return None
        cells = np.ascontiguousarray(matrix[:, places[j]])
        zeros, ones, gaps = cells == 0, cells == 1, np.isnan(cells)
        if not (zeros.any() and ones.any() and (zeros | ones | gaps).all()):
            return None
        number = {"b": bool, "i": int, "f": float}[self.kinds[j]]
        return ones.astype(np.intp) - gaps, [number(0), number(1)]


def is_polars(data: Matrix) -> bool:
    return type(data).__module__.startswith("polars.")


def as_source(original: Matrix, what: str, *, column: bool = False) -> Source:
    """Read a table of any supported kind. With `column`, a 1-d array is one column."""
    data = _from_polars(original) if is_polars(original) else original
    if isinstance(data, np.ndarray) and data.dtype.names:
        if data.ndim != 1 or any(data.dtype[name].shape for name in data.dtype.names):
            raise InputError(f"{what} is a structured array, so it must be 1-d, with one value in each field")
        data = pd.DataFrame(data)
    if len(getattr(data, "shape", ())) == 2:
        check_limit(data.shape[1], MAX_COLUMNS, f"columns in {what}")
    if hasattr(data, "obs_names") and hasattr(data, "var_names"):  # AnnData
        source = Source(original, _matrix(data.X, what, False), list(data.var_names), True, data.obs_names)
    elif isinstance(data, pd.DataFrame) or (column and isinstance(data, pd.Series)):
        named = data.ndim == 2 or data.name not in (None, "")
        frame = data if data.ndim == 2 else data.to_frame()
        names = frame.columns.tolist() if named else [0]
        ids = frame.index if data is original else None
        source = Source(original, frame, names, named, ids)
        if names and all(isinstance(kind, pd.SparseDtype) and kind.fill_value == 0 for kind in source.dtypes):
            source = replace(source, data=sparse.csr_array(frame.sparse.to_coo()))
    else:
        matrix = _matrix(data, what, column)
        source = Source(original, matrix, list(range(matrix.shape[1])), False, None)
    for size, unit in zip(source.data.shape, ("sample(s)", "feature(s)"), strict=True):
        if not size and not (column and unit == "sample(s)"):
            raise InputError(
                f"{what} has 0 {unit} (shape={source.data.shape}) while a minimum of 1 is required."
            )
    if len(source.positions) < len(source.names):
        raise InputError(
            f"{what} has several columns named {show(Counter(source.names).most_common(1)[0][0])}"
        )
    return source


def _from_polars(data: Matrix) -> pd.DataFrame | pd.Series:
    """Polars as pandas, where integers and booleans with nulls stay what they are."""
    if not hasattr(data, "to_pandas"):
        raise InputError(f"a Polars {type(data).__name__} cannot be read: collect it into a DataFrame first")
    nullable = {"Int": "Int64", "UIn": "UInt64", "Boo": "boolean"}
    if not hasattr(data, "columns"):
        return _from_polars(data.to_frame()).iloc[:, 0]
    wanted = {c.name: nullable.get(str(c.dtype)[:3]) for c in data.get_columns() if c.null_count()}
    return data.to_pandas().astype({name: dtype for name, dtype in wanted.items() if dtype})


def _matrix(data: Matrix, what: str, column: bool) -> Matrix:
    """A numeric matrix, or a DataFrame if the array holds anything but numbers."""
    if np.ma.isMaskedArray(data):
        data = data.astype(float).filled(np.nan)
    if not sparse.issparse(data):
        try:
            array = np.asarray(data)
        except ValueError:
            raise InputError(f"the rows of {what} differ in length") from None
        data = np.asarray(data, object) if array.dtype.kind in "US" else array
    if data.ndim == 1 and column:
        data = data.reshape(-1, 1)
    if data.ndim == 0:
        raise InputError(f"{what} must be a table or an array, not {type(data.item()).__name__}")
    if data.ndim != 2:
        raise InputError(
            f"{what} must have rows and columns, but is {data.ndim}-d. Reshape your data to 2-d; "
            "one row of a DataFrame is X.iloc[[i]]"
        )
    if data.dtype.kind == "c":
        raise InputError(f"Complex data not supported: {what} must hold real numbers")
    if sparse.issparse(data):
        data = sparse.csr_array(data)
        if not data.has_canonical_format:
            data = data.copy()
            data.sum_duplicates()
        return data
    return data if data.dtype.kind in "buif" else pd.DataFrame(data).infer_objects()
