"""Files of SPSS, Stata and SAS, and MuData's."""

from importlib import import_module
from pathlib import Path
from types import ModuleType

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from pmtl_bayes.data.limits import MAX_CELLS, check_limit
from pmtl_bayes.errors import InputError
from pmtl_bayes.io.table import Table

READERS = {
    ".sav": "sav",
    ".zsav": "sav",
    ".por": "por",
    ".dta": "dta",
    ".sas7bdat": "sas7bdat",
    ".xpt": "xport",
}


def _library(name: str, extra: str, path: Path) -> ModuleType:
    try:
        return import_module(name)
    except ImportError:
        raise InputError(f"reading {path} needs {name}: pip install 'pmtl-bayes[{extra}]'") from None


def _table(path: Path, frame: pd.DataFrame) -> Table:
    """Unordered categories become text, as they do from Parquet."""
    columns = [pa.array(cells, from_pandas=True) for _, cells in frame.items()]
    plain = [
        c.cast(c.type.value_type) if pa.types.is_dictionary(c.type) and not c.type.ordered else c
        for c in columns
    ]
    whole = [c.combine_chunks() if isinstance(c, pa.ChunkedArray) else c for c in plain]
    return Table(str(path), list(map(str, frame.columns)), whole, np.arange(len(frame)) + 1, typed=True)


def read_statistical(path: Path) -> Table:
    """Declared missing values are gaps. A column takes its value labels if all its values have one.

    SAS keeps labels in a catalogue, which is read if it lies beside the file under the same name.
    """
    pyreadstat, catalogue = _library("pyreadstat", "readstat", path), path.with_suffix(".sas7bcat")
    try:
        frame, meta = getattr(pyreadstat, f"read_{READERS[path.suffix.lower()]}")(str(path))
        formats = (
            pyreadstat.read_sas7bcat(str(catalogue))[1].value_labels
            if catalogue.exists()
            else meta.value_labels
        )
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError) as error:
        raise InputError(f"{path} is damaged, or not what its suffix says: {error}") from error
    for name, format in meta.variable_to_label.items():
        labels, cells = formats.get(format, {}), frame[name].replace("", np.nan)
        if labels and cells.dropna().isin(labels).all():
            used = dict.fromkeys(labels[code] for code in sorted(cells.dropna().unique()))
            frame[name] = pd.Categorical(
                cells.map(labels), list(used), meta.variable_measure.get(name) == "ordinal"
            )
    whole = (name for name, cells in frame.items() if cells.dtype.kind == "f" and not (cells % 1).any())
    return _table(
        path, frame.astype({name: "Int64" for name in whole if not (frame[name].abs() > 2**53).any()})
    )


def read_mudata(path: Path) -> Table:
    """The ids as `id`, the annotations of the samples, and each modality's columns as `modality:name`."""
    try:
        data = _library("mudata", "mudata", path).read_h5mu(path)
    except (OSError, KeyError, ValueError) as error:
        if isinstance(error, InputError):
            raise
        raise InputError(f"{path} is damaged, or not a MuData file") from error
    check_limit(
        data.n_obs * data.n_vars, MAX_CELLS // 10, f"cells in {path}", "pass the MuData to fit in Python"
    )
    parts = [data.obs]
    for name, modality in data.mod.items():
        cells = modality.X.toarray() if sparse.issparse(modality.X) else modality.X
        annotations = modality.obs.drop(
            columns=[c for c in modality.obs if any(c in part for part in parts) or f"{name}:{c}" in data.obs]
        )
        parts += [
            annotations,
            pd.DataFrame(cells, modality.obs_names, modality.var_names).add_prefix(f"{name}:"),
        ]
    frame = pd.concat([part.reindex(data.obs_names) for part in parts], axis=1)
    return _table(path, frame.reset_index(names=data.obs_names.name or "id", allow_duplicates=True))
