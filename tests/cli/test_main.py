import errno
import subprocess
import sys
import tomllib
import warnings

import pytest

from pmtl_bayes import DataWarning
from pmtl_bayes.cli import training


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "pmtl_bayes", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "next-view" in done.stdout and "argparse" in imported
    assert not imported & {"jax", "numpy", "pandas"}


@pytest.mark.parametrize(
    ("command", "status", "message"),
    [
        ("", 2, "required"),
        ("predict m new.csv --prob 90", 2, "between 0 and 1"),
        ("fit --view labs.csv", 2, "then ="),
        ("next-view m new.csv --cost labs=free", 2, "above 0"),
        ("init nothing.csv -o new.toml", 1, "nothing.csv: no such file"),
        ("init -o new.toml", 1, "give a data file"),
        ("init train.csv", 1, "pmtl.toml exists"),
        ("init train.csv --target sik -o new.toml", 1, "nearest match is 'sick'"),
        ("fit train.csv --spec nothing.toml", 1, "pmtl-bayes init"),
        ("fit train.csv -o train.csv", 1, "is an input"),
        ("fit train.csv -o pmtl.toml", 1, "is an input"),
        ("fit --view labs=train.csv --view labs=new.csv", 1, "two files"),
        ("impute m --view labs=new.csv -o ./new.csv", 1, "is an input"),
        ("predict m new.csv -o out.json", 1, "must end in"),
        ("predict m new.csv -o nowhere/out.csv", 1, "does not exist"),
        ("demo --rows 5", 1, "at least"),
    ],
)
def test_a_mistake_is_one_line_and_changes_no_file(run, folder, command, status, message):
    before = {path: path.read_bytes() for path in folder.iterdir()}
    done = run(*command.split())
    assert (done.status, done.out, done.err.count("\n")) == (status, "", 1)
    assert message in done.err
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


@pytest.mark.parametrize(
    ("failure", "status", "line"),
    [
        (KeyboardInterrupt(), 130, "interrupted"),
        (OSError(errno.ENOSPC, "No space left on device"), 1, "error: model.pmtl: No space left on device"),
    ],
)
def test_an_interrupt_or_a_full_disk_is_one_line(run, monkeypatch, failure, status, line):
    def fail(args):
        raise failure

    monkeypatch.setattr(training, "fit", fail)
    done = run("fit", "train.csv")
    assert (done.status, done.err) == (status, f"pmtl-bayes: {line}\n")


def test_a_warning_is_one_line_and_is_shown_once(run, monkeypatch):
    def complain(args):
        for _ in range(2):
            warnings.warn("look\n  here", DataWarning, stacklevel=1)

    monkeypatch.setattr(training, "fit", complain)
    assert run("fit", "train.csv").err == "pmtl-bayes: warning: look here\n"


def test_init_finds_the_id_and_the_views(run, tmp_path):
    targets = ["--target", "sick", "--target", "health", "--target", "pressure"]
    assert run("init", "train.csv", *targets, "-o", tmp_path / "draft.toml").status == 0
    draft = tomllib.loads((tmp_path / "draft.toml").read_text())
    assert draft["id"] == "id"
    assert list(draft["views"].values()) == [["age", "sex"], ["lab_a", "lab_b"], ["fat"]]
    assert draft["targets"] == {"sick": "binary", "health": "categorical", "pressure": "real"}


def test_predicting_imports_only_what_it_needs(folder, fitted):
    command = [sys.executable, "-X", "importtime", "-m", "pmtl_bayes", "predict", "model.pmtl", "new.csv"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "pandas" in imported and not imported & {"jax", "openpyxl", "scipy.stats._stats_py"}
