"""Fit and predict a simulated survey from Parquet, and in memory where that is affordable.

    uv run python benchmarks/scale.py 8_000_000

Each way runs in a fresh process, so its seconds include imports and compilation, and its peak memory is its
own. Every way fits on the same rows, predicts all of them, and is scored on the same other rows.
"""

import argparse
import resource
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from harness import apart, peak_gb
from pyarrow import parquet

WIDTHS = (30, 35, 40, 45, 45, 50, 50, 60)
VIEWS = {f"form{i}": [f"form{i}_q{j}" for j in range(width)] for i, width in enumerate(WIDTHS)}
TARGETS = {f"y{t}": "binary" for t in range(8)}
CHUNK, TEST_ROWS = 50_000, 24_000


def survey(rows: int, seed: int) -> Iterator[pd.DataFrame]:
    """Chunks in the shape of `board.survey`. The generating model is fixed; the seed picks the people."""
    fixed, rng = np.random.default_rng(0), np.random.default_rng([1, seed])
    loadings = np.hstack([fixed.normal(size=(24, w)) * (fixed.random((24, 1)) < 0.4) / 3 for w in WIDTHS])
    effects = fixed.normal(size=(24, 8)) / 2.5
    for start in range(0, rows, CHUNK):
        n = min(CHUNK, rows - start)
        traits, present = rng.standard_normal((n, 24), "float32"), rng.random((n, 8)) < 0.4
        present[~present.any(axis=1), 0] = True
        answers = traits @ loadings.astype("float32") + rng.standard_normal((n, sum(WIDTHS)), "float32")
        answers = np.where(present.repeat(WIDTHS, axis=1), answers.round().clip(-2, 2) + 0, np.nan)
        logits = traits @ effects + traits[:, :8] * traits[:, 8:16] - 1
        labels = pd.DataFrame(
            (logits > rng.logistic(size=logits.shape)).astype("int8"), columns=list(TARGETS)
        )
        yield pd.concat([pd.DataFrame(answers, columns=sum(VIEWS.values(), [])), labels], axis=1)


def write(path: Path, rows: int, seed: int) -> None:
    chunks = (pa.Table.from_pandas(chunk, preserve_index=False) for chunk in survey(rows, seed))
    first = next(chunks)
    with parquet.ParquetWriter(path, first.schema) as writer:
        writer.write_table(first)
        for chunk in chunks:
            writer.write_table(chunk)


def measure(way: str, folder: Path) -> dict[str, float]:
    train, output, saved = (folder / name for name in ("train.parquet", "out.parquet", "model.pmtl"))
    start = time.perf_counter()
    from pmtl_bayes import PartialMultiTask, cli

    model = PartialMultiTask(VIEWS, TARGETS)
    if way == "file":
        model.fit_parquet(train)
        fitted = time.perf_counter()
        model.predict_parquet(train, output)
    elif way == "command":
        lines = ["[views]", *(f'{view} = "{view}_*"' for view in VIEWS), "[targets]", '"y?" = "binary"']
        (folder / "pmtl.toml").write_text("\n".join(lines))
        assert cli.main(["fit", str(train), "--spec", str(folder / "pmtl.toml"), "-o", str(saved)]) == 0
        fitted = time.perf_counter()
        assert cli.main(["predict", str(saved), str(train), "-o", str(output)]) == 0
        model = PartialMultiTask.load(saved)
    else:
        table = pd.read_parquet(train)
        model.fit(table.drop(columns=list(TARGETS)), table[list(TARGETS)])
        fitted = time.perf_counter()
        model.predict_table(table).to_parquet(output)
    end, usage, peak = time.perf_counter(), resource.getrusage(resource.RUSAGE_SELF), peak_gb()
    test = pd.read_parquet(folder / "test.parquet")
    return {
        "fit s": fitted - start,
        "predict s": end - fitted,
        "CPU s": usage.ru_utime + usage.ru_stime,
        "peak GB": peak,
        "log loss": -model.score(test, test[list(TARGETS)]),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("rows", type=int, help="of the training file")
    parser.add_argument(
        "--ways",
        nargs="+",
        choices=["file", "command", "memory"],
        help="default: file, and memory up to a million rows",
    )
    parser.add_argument(
        "--folder", type=Path, help="for the temporary files, which take about 170 bytes a row"
    )
    args = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=args.folder) as name:
        folder = Path(name)
        apart(write, folder / "train.parquet", args.rows, 0)
        apart(write, folder / "test.parquet", TEST_ROWS, 1)
        ways = args.ways or ["file", "memory"][: 1 + (args.rows <= 1_000_000)]
        results = {way: apart(measure, way, folder) for way in ways}
    print(f"{args.rows:,} rows")
    print(
        pd.DataFrame(results).T.round({"fit s": 1, "predict s": 1, "CPU s": 1, "peak GB": 2, "log loss": 4})
    )


if __name__ == "__main__":
    main()
