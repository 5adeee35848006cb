"""What the commands share: their input files, and where their tables go."""

import sys
from argparse import Namespace
from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from pmtl_bayes.errors import InputError
from pmtl_bayes.io.joined import File
from pmtl_bayes.io.parquet import Parquet, is_parquet
from pmtl_bayes.io.write import check_output, in_batches, write_delimited, write_table


def data_paths(args: Namespace) -> dict[File, str]:
    """The main file, and each view's own."""
    paths: dict[File, str] = {None: args.data} if getattr(args, "data", None) else {}
    for view, path in getattr(args, "view", ()):
        if view in paths:
            raise InputError(f"--view gives two files for {view!r}; a view has one")
        paths[view] = path
    return paths


def guard(args: Namespace, output: Path | None, suffixes: Iterable[str] = ()) -> None:
    """Refuse an output that cannot be written, or that is one of the command's inputs."""
    if output is not None:
        others = [getattr(args, name) for name in ("model", "spec") if hasattr(args, name)]
        check_output(output, [*data_paths(args).values(), *others], suffixes)


def readable(frame: pd.DataFrame) -> str:
    """A small table, aligned for a person to read."""
    return frame.to_string(index=False, na_rep="", float_format=lambda value: f"{value:.3f}")


def lone_parquet(args: Namespace) -> Parquet | None:
    """The data, if it can be read in batches: one Parquet file or folder, with no view to be joined to it."""
    return Parquet(Path(args.data)) if args.data and not args.view and is_parquet(Path(args.data)) else None


def emit(frame: pd.DataFrame | Iterable[pd.DataFrame], output: Path | None, *, summary: bool = False) -> None:
    """Write a table to the output file, or else print it: as CSV or, if it is a summary, aligned."""
    if output is not None:
        write_table(frame, output)
    elif summary:
        print(readable(frame))
    else:
        write_delimited(in_batches(frame), sys.stdout)
