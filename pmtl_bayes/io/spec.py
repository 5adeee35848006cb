"""The TOML file that says which columns are views and which are targets."""

import tomllib
from collections.abc import Collection
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import TypedDict

from pmtl_bayes.data.names import Label, hint
from pmtl_bayes.errors import InputError
from pmtl_bayes.io.cells import MISSING_TEXT
from pmtl_bayes.io.layouts import MAIN, Layout
from pmtl_bayes.io.numbers import MARKS

type Declared = str | list[Label] | dict  # of a target: its kind, its classes in order, or its options


class Metadata(TypedDict, total=False):
    """What a model file keeps of the TOML file, for later commands."""

    id: str | None
    groups: str | None
    weight: str | None
    layout: dict[str, Layout]
    costs: dict[str, float]
    decimal: str | None
    missing_text: list[str]
    other_columns: list[str]


@dataclass(frozen=True)
class Spec:
    """The file's keys. Views, targets, `categorical` and `missing_codes` take names or glob patterns."""

    views: dict[str, list[str]]
    targets: dict[str, Declared]
    id: str | None = None
    groups: str | None = None
    weight: str | None = None
    site: str | None = None
    categorical: list[str] = field(default_factory=list)
    decimal: str | None = None
    missing_text: list[str] = field(default_factory=lambda: list(MISSING_TEXT))
    costs: dict[str, float] = field(default_factory=dict)
    missing_codes: dict[str, list[Label]] = field(default_factory=dict)
    applies: dict[str, dict[str, object]] = field(default_factory=dict)
    layout: dict[str, Layout] = field(default_factory=dict)
    model: dict[str, object] = field(default_factory=dict)


KEYS = [key.name for key in fields(Spec)]
_SECTIONS = ("views", "targets", "costs", "missing_codes", "applies", "layout", "model")
_SETTINGS = [key for key in KEYS if key not in _SECTIONS]


def _require(holds: object, problem: str) -> None:
    if not holds:
        raise InputError(problem)


def _refuse_unknown(keys: Collection[str], known: Collection[str], what: str) -> None:
    for key in keys:
        advice = hint(key, known) or f"; the choices are {', '.join(known)}"
        _require(key in known, f"{key!r} is not {what}{advice}")


def _listed(value: object, where: str, types: tuple[type, ...] = (str,)) -> list:
    """A list, or a single value as a list of one."""
    values = value if isinstance(value, list) else [value]
    what = "names in quotes" if types == (str,) else "numbers or text"
    _require(all(isinstance(item, types) for item in values), f"{where} must be a list of {what}")
    return values


def _check_layout(raw: dict, options: Collection[str]) -> None:
    for key in raw:
        _require(key not in options, f"{key!r} belongs under [model]")
    _refuse_unknown(raw, KEYS, "a key of this file")
    _require(raw.get("views"), "there is nothing under [views]")
    preset = isinstance(raw.get("model"), dict) and raw["model"].get("preset")  # which can do without labels
    _require(raw.setdefault("targets", {}) or preset, "there is nothing under [targets]")
    for section in _SECTIONS:
        entries = raw.get(section, {})
        _require(isinstance(entries, dict), f"{section} must be a section, headed [{section}]")
        for key, value in entries.items():
            # TOML gives a setting at the foot of the file to the last section.
            named = (
                key in raw["views"]
                or section == "applies"
                or (key in ("weight", "site") and section != "model")
            )
            stray = key in _SETTINGS and (not named or (key == "id" and isinstance(value, str)))
            _require(not stray, f"`{key}` must come before the first [section]")
            dotted = isinstance(value, dict) and section in ("views", "costs", "missing_codes")
            _require(not dotted, f"under [{section}], put a name with a dot in quotes: {key}...")
    _refuse_unknown(raw.get("model", {}), options, "an option of [model]")
    _refuse_unknown(
        raw.get("costs", {}), [*raw["views"], *raw["targets"]], "a view or a target, so it can have no cost"
    )


def _checked(raw: dict, options: Collection[str]) -> Spec:
    _check_layout(raw, options)
    for key in ("id", "groups", "weight", "site"):
        _require(key not in raw or (isinstance(raw[key], str) and raw[key]), f"{key} must name a column")
    _require(raw.get("decimal", ".") in MARKS, 'decimal must be "." or ","')
    for key in ("categorical", "missing_text"):
        if key in raw:
            raw[key] = _listed(raw[key], key)
    for view, columns in raw["views"].items():
        raw["views"][view] = _listed(columns, f"the view {view!r}")
        _require(columns, f"the view {view!r} has no columns")
    for target, kind in raw["targets"].items():
        _require(
            isinstance(kind, str | list | dict),
            f'the target {target!r} must be a kind such as "binary", or a list of its classes in order',
        )
    for view, cost in raw.get("costs", {}).items():
        is_cost = type(cost) in (int, float) and 0 < cost < float("inf")
        _require(is_cost, f"the cost of {view!r} must be a number above 0, without quotes")
    for column, codes in raw.get("missing_codes", {}).items():
        raw["missing_codes"][column] = _listed(codes, f"the missing codes of {column!r}", (str, int, float))
    for name, rule in raw.get("applies", {}).items():
        _require(isinstance(rule, dict), f'under [applies], write {name} = {{ column = ["value"] }}')
    _refuse_unknown(raw.get("layout", {}), [MAIN, *raw["views"]], f"a view, or {MAIN!r} for the main file")
    for file, layout in raw.get("layout", {}).items():
        long = isinstance(layout, dict) and {k: type(v) for k, v in layout.items()} == {
            "variable": str,
            "value": str,
        }
        _require(
            layout == "transposed" or long,
            f'under [layout], {file} must be "transposed" or {{ variable = "...", value = "..." }}',
        )
    return Spec(**raw)


def read_spec(path: Path, options: Collection[str]) -> Spec:
    """Read and check a TOML file. `options` are the keys that its [model] section may have."""
    try:
        return _checked(tomllib.loads(path.read_text("utf-8-sig")), options)
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text, as a TOML file must be; save it as UTF-8") from error
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}") from error
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
