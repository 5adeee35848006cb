"""The estimator's options, checked once on entry to a fit."""

from collections.abc import Iterable, Mapping
from dataclasses import fields
from numbers import Integral, Real
from typing import Any, cast

import numpy as np

from pmtl_bayes.assembly import VARIANTS, Settings
from pmtl_bayes.data.limits import MAX_CHAINS, check_draws, check_limit
from pmtl_bayes.data.names import Name, as_mapping, hint, plain, show
from pmtl_bayes.data.schema import Schema
from pmtl_bayes.errors import InputError
from pmtl_bayes.inputs import Seed
from pmtl_bayes.models.priors import UserPrior

type Options = dict[str, Any]  # as `get_params` gives them, before they are checked

CHOICES: dict[str, tuple[str | None, ...]] = {
    "preset": (None, *VARIANTS),
    "inference": ("svi", "map", "nuts", "bgd", "cccp"),
    "missingness": ("ignorable", "informative"),
    "completion": (None, "mixture", "product"),
    "basis": (None, "linear", "kernel"),
}


def generator(random_state: Seed) -> np.random.Generator:
    """From None, a seed, or NumPy's generators old and new."""
    if isinstance(random_state, np.random.RandomState):
        random_state = random_state.randint(2**31)
    try:
        return np.random.default_rng(random_state)
    except TypeError, ValueError:
        raise InputError(
            f"random_state must be a whole number from 0, or None, not {random_state!r}"
        ) from None


def storable(option: object) -> object:
    """An option in the plain types that a model file holds: a range or an index becomes a list."""
    if isinstance(option, Mapping):
        return {storable(key): storable(value) for key, value in option.items()}
    if isinstance(option, Iterable) and not isinstance(option, str):
        return (tuple if isinstance(option, tuple) else list)(map(storable, option))
    return None if option is None else plain(option)


def is_number(value: object, least: float, kind: type = Real) -> bool:
    return isinstance(value, kind) and not isinstance(value, bool) and least <= cast(float, value) < np.inf


def check_options(options: Options) -> None:
    """Refuse what is wrong whatever the data."""
    for name, allowed in CHOICES.items():
        if not isinstance(value := options[name], str | None) or value not in allowed:
            raise InputError(f"{name} must be one of {', '.join(map(repr, allowed))}, not {value!r}")
    for name in ("lambda1", "lambda2"):
        if options[name] is not None and not is_number(options[name], 0):
            raise InputError(f"{name} must be a number from 0, not {options[name]!r}")
        if options[name] is not None and options["preset"] is None:
            raise InputError(f'{name} belongs to the published model; set preset="gpmt"')
    for name in ("latent_size", "chains"):
        if (options[name] is not None or name == "chains") and not is_number(options[name], 1, Integral):
            raise InputError(f"{name} must be a whole number from 1, not {options[name]!r}")
    check_limit(options["chains"], MAX_CHAINS, "chains")
    if options["draws"] is not None:
        check_draws(options["draws"])
        check_draws(options["draws"] * (options["chains"] if options["inference"] == "nuts" else 1))
    if options["mi_weight"] != "auto" and not is_number(options["mi_weight"], 0):
        raise InputError(f'mi_weight must be "auto" or a number from 0, not {options["mi_weight"]!r}')
    if options["preset"] is None and options["inference"] == "bgd":
        raise InputError('inference="bgd" is the published model\'s algorithm; set preset="gpmt"')
    read_priors(options["priors"])


def read_pairs(pairs: object, schema: Schema) -> tuple[tuple[int, int], ...] | None:
    """The positions of the targets that the user couples."""
    if pairs is None:
        return None
    if not isinstance(pairs, list | tuple) or any(
        not isinstance(p, list | tuple) or len(p) != 2 for p in pairs
    ):
        raise InputError(f'mi_pairs must be a list of pairs of targets, such as [("a", "b")], not {pairs!r}')
    positions = [discrete_pair(schema, *pair) for pair in pairs]
    return tuple(sorted({(min(pair), max(pair)) for pair in positions}))


def target_position(schema: Schema, name: Name) -> int:
    if name not in schema.target_names:
        raise InputError(f"there is no target {show(name)}{hint(name, schema.target_names)}")
    return schema.target_names.index(name)


def discrete_pair(schema: Schema, a: Name, b: Name) -> tuple[int, int]:
    for name in (a, b):
        if not schema.classes(name):
            raise InputError(f"target {show(name)} has no classes; only label sets can be paired")
    if a == b:
        raise InputError(f"target {show(a)} cannot be paired with itself")
    return schema.target_names.index(a), schema.target_names.index(b)


def read_priors(priors: object) -> tuple[UserPrior, ...]:
    given = as_mapping(priors, "priors", '{"intercept": dist.Normal(0, 2)}')
    return tuple(UserPrior.of(str(site), given[site]) for site in sorted(given, key=str))


def read_settings(options: Options, schema: Schema) -> Settings:
    read: Options = options | {
        "informative": options["missingness"] == "informative",
        "mi_pairs": read_pairs(options["mi_pairs"], schema),
        "progress": bool(options["progress"]),
        "sites": len(schema.sites),
        "priors": read_priors(options["priors"]),
    }
    if schema.site is not None and len(schema.sites) < 2:
        raise InputError(f"site names {show(schema.site)}, which has fewer than two levels with enough rows")
    return Settings(**{field.name: read[field.name] for field in fields(Settings) if field.name in read})
