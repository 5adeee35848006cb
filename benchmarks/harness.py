"""What the benchmarks share: their arguments, fresh processes, and Markdown tables."""

import argparse
import multiprocessing
import resource
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd


def parser(doc, parts=None, folder=True):
    """`parts` are functions, chosen by name with --parts."""
    found = argparse.ArgumentParser(description=doc, formatter_class=argparse.RawDescriptionHelpFormatter)
    if folder:
        found.add_argument("folder", type=Path, help="holds the data sets")
    if parts:
        names = [part.__name__ for part in parts]
        found.add_argument("--parts", nargs="+", choices=names, default=names)
    return found


def run_parts(parts, args):
    warnings.simplefilter("ignore")  # about the data: duplicated rows and columns, and the like
    for part in parts:
        if part.__name__ in args.parts:
            print(f"\n{part.__name__}: {part.__doc__.splitlines()[0]}\n", flush=True)
            part(args)


def apart(function, *arguments):
    """Call a function in a fresh process."""
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, warnings.simplefilter, ("ignore",)) as pool:
        return pool.submit(function, *arguments).result()


def peak_gb():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**30 if sys.platform == "darwin" else 2**20)


def geometric_mean(values):
    return float(np.exp(np.log(list(values)).mean()))


def table(rows):
    """Print dicts as the rows of a table, each as soon as it comes, and return them as a frame."""
    kept = []
    for row in rows:
        if not kept:
            print("| " + " | ".join(row) + " |\n" + "|---" * len(row) + "|")
        cells = (
            f"{v:.{3 if abs(v) < 100 else 4}g}" if isinstance(v, float) else str(v) for v in row.values()
        )
        print("| " + " | ".join(cells) + " |", flush=True)
        kept.append(row)
    return pd.DataFrame(kept)
