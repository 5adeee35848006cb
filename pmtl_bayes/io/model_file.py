"""The model file: a zip of a JSON manifest and NumPy arrays. Nothing is pickled, so loading runs no code.

In the manifest, scalars and lists stand for themselves, and anything else is an object with one key: `tuple`,
`dict`, `array`, `scalar`, `sparse` or `record`. A record is its tag and its fields. A later format may add
tags, and fields that have a default; any other change needs a step in `migrations`.
"""

import dataclasses
import io
import json
import os
import zipfile
import zlib
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from pmtl_bayes.arrays import Array, Record
from pmtl_bayes.errors import InputError
from pmtl_bayes.io.atomic import atomic_path

type Node = Any  # of a tree that a file describes, which is checked as it is walked

MAGIC = "pmtl-bayes model"
FORMAT = 4
MANIFEST = "manifest.json"

_SCALARS = (str, int, float, bool, type(None))
_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, OSError, EOFError, RuntimeError),  # of the archive
    *(ValueError, TypeError, LookupError, MemoryError),  # of what it holds
)


def check_replaceable(path: str | os.PathLike[str]) -> None:
    """A model replaces only a model, or an empty file."""
    if Path(path).is_file() and Path(path).stat().st_size:
        try:
            with zipfile.ZipFile(path) as archive:
                if json.loads(archive.read(MANIFEST))["magic"] == MAGIC:
                    return
        except _DAMAGE:
            pass
        raise InputError(
            f"{path} exists and is not a pmtl-bayes model, so it is not replaced; choose another name"
        )


def save(path: str | os.PathLike[str], payload: object) -> None:
    """Write a tree of dicts, lists, tuples, scalars, arrays and records. Equal trees give equal bytes."""
    check_replaceable(path)
    arrays: list[Array] = []
    manifest = json.dumps({"magic": MAGIC, "format": FORMAT, "payload": _pack(payload, arrays)})
    with atomic_path(path) as draft, zipfile.ZipFile(draft, "w") as archive:
        archive.writestr(zipfile.ZipInfo(MANIFEST), manifest)
        for number, array in enumerate(arrays):
            with archive.open(zipfile.ZipInfo(f"{number}.npy"), "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def load(path: str | os.PathLike[str]) -> Node:
    """Read what `save` wrote. The only classes that are built are this package's records."""
    with Path(path).open("rb") as file:
        if file.read(2) != b"PK":
            raise InputError(f"{path} is not a pmtl-bayes model file")
        try:
            with zipfile.ZipFile(file) as archive:
                manifest = _manifest(archive)
                return _unpack(manifest["payload"], archive, manifest["format"])
        except InputError as error:
            raise InputError(f"{path} {error}") from None
        except _DAMAGE as error:
            raise InputError(f"{path} is truncated or damaged, and cannot be read as a model file") from error


def _manifest(archive: zipfile.ZipFile) -> dict[str, Node]:
    manifest = json.loads(archive.read(MANIFEST)) if MANIFEST in archive.namelist() else None
    if not isinstance(manifest, dict) or manifest.get("magic") != MAGIC:
        raise InputError("is not a pmtl-bayes model file")
    if manifest["format"] > FORMAT:
        raise InputError(
            f"has format {manifest['format']}, which is newer than this version reads ({FORMAT}); "
            "upgrade pmtl-bayes"
        )
    return manifest


def _pack(value: Node, arrays: list[Array]) -> Node:
    kind = type(value)
    if kind in _SCALARS:
        return value
    if kind is list:
        return [_pack(item, arrays) for item in value]
    if kind is tuple:
        return {"tuple": _pack(list(value), arrays)}
    if isinstance(value, dict):
        return {"dict": [_pack(list(item), arrays) for item in value.items()]}
    if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
        arrays.append(np.asarray(value))
        return {"array" if isinstance(value, np.ndarray) else "scalar": len(arrays) - 1}
    if isinstance(value, sparse.sparray):
        rows = sparse.csr_array(value)
        return {
            "sparse": _pack([(rows.data, rows.indices, rows.indptr), tuple(map(int, rows.shape))], arrays)
        }
    if isinstance(value, Record) and dataclasses.is_dataclass(value):
        fields = {f.name: _pack(getattr(value, f.name), arrays) for f in dataclasses.fields(value) if f.init}
        return {"record": [value.tag, fields]}
    raise InputError(f"a model file cannot hold this {kind.__name__}; names must be text or numbers")


def _record(tag: str, fields: dict[str, object]) -> Record:
    for assembly in ("stacked", "published"):  # in turn, since only a preset needs JAX imported
        if tag not in Record.by_tag:
            import_module(f"pmtl_bayes.{assembly}.fitted")
    if tag not in Record.by_tag:
        raise InputError(f"holds a {tag!r}, which this version does not know; upgrade pmtl-bayes")
    return Record.by_tag[tag](**fields)


def _unpack(node: Node, archive: zipfile.ZipFile, version: int) -> Node:
    if type(node) in _SCALARS:
        return node
    match node:
        case list():
            return [_unpack(item, archive, version) for item in node]
        case {"tuple": list(items)}:
            return tuple(_unpack(items, archive, version))
        case {"dict": list(items)}:
            return dict(_unpack(items, archive, version))
        case {"array": int(number)}:
            return np.lib.format.read_array(io.BytesIO(archive.read(f"{number}.npy")), allow_pickle=False)
        case {"scalar": number}:
            return _unpack({"array": number}, archive, version)[()]
        case {"sparse": list(parts)}:
            matrix = sparse.csr_array(*_unpack(parts, archive, version))
            matrix.check_format()  # SciPy trusts the indices, and would read outside the arrays
            return matrix
        case {"record": [str(tag), dict(stored)]}:
            fields = {key: _unpack(item, archive, version) for key, item in stored.items()}
            return (
                _record(tag, fields)
                if version > 2
                else import_module("pmtl_bayes.io.migrations").migrate(tag, fields)
            )
    raise ValueError("the manifest holds an unknown tag")
