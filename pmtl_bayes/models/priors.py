"""Sampling sites from their priors, which the user may replace."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from pmtl_bayes.arrays import Parameters, Record
from pmtl_bayes.errors import InputError
from pmtl_bayes.models.families.base import Prior
from pmtl_bayes.runtime.deferred import dist, numpyro

type Nested = float | tuple[Nested, ...]

# By support. They are built again from their parameters, so a model file needs no pickle.
DISTRIBUTIONS = {
    "real": ("Normal", "StudentT", "Cauchy", "Laplace", "Logistic"),
    "positive": ("LogNormal", "HalfNormal", "HalfCauchy", "Exponential", "Gamma", "InverseGamma", "Weibull"),
    "simplex": ("Dirichlet",),
}


def sample_priors(priors: Mapping[str, Prior]) -> Parameters:
    """A sample site for each."""
    return {
        name: numpyro.sample(
            name, (dist.LogNormal if positive else dist.Normal)(loc, scale).expand(shape).to_event()
        )
        for name, (loc, scale, shape, _, positive) in priors.items()
    }


def _nested(values: object) -> Nested:
    return tuple(map(_nested, values)) if isinstance(values, list) else float(values)  # type: ignore[arg-type]


@dataclass(frozen=True)
class UserPrior(Record, tag="user_prior"):
    """A NumPyro distribution for one site, as plain values that can be hashed and saved."""

    site: str
    name: str
    parameters: tuple[tuple[str, Nested], ...]

    @classmethod
    def of(cls, site: str, prior: object) -> UserPrior:
        while isinstance(prior, dist.Independent | dist.ExpandedDistribution):
            prior = prior.base_dist
        name, choices = type(prior).__name__, [name for names in DISTRIBUTIONS.values() for name in names]
        if not isinstance(prior, dist.Distribution) or name not in choices:
            raise InputError(
                f"the prior of {site!r} is a {name}; it must be one of NumPyro's {', '.join(choices)}"
            )
        values = ((key, np.asarray(getattr(prior, key)).tolist()) for key in prior.arg_constraints)
        return cls(site, name, tuple((key, _nested(value)) for key, value in values))

    def distribution(self) -> dist.Distribution:
        if not any(self.name in names for names in DISTRIBUTIONS.values()):
            raise InputError(f"{self.name!r} is not a prior that this version knows; upgrade pmtl-bayes")
        return getattr(dist, self.name)(**{key: np.float32(value) for key, value in self.parameters})

    def replacing(self, default: dist.Distribution) -> dist.Distribution:
        """In the shape of the site's default prior, whose support it must have."""
        support = getattr(default.support, "base_constraint", default.support)
        kinds = (kind for kind in ("real", "simplex") if support == getattr(dist.constraints, kind))
        kind = next(kinds, "positive")
        if self.name not in DISTRIBUTIONS[kind]:
            raise InputError(
                f"site {self.site!r} is {kind}, so its prior must be one of {', '.join(DISTRIBUTIONS[kind])}"
            )
        prior, shape = self.distribution(), default.shape()
        if len(prior.shape()) > len(shape) or any(
            given not in (size, 1 if kind != "simplex" else size)
            for given, size in zip(prior.shape()[::-1], shape[::-1], strict=False)
        ):
            raise InputError(
                f"site {self.site!r} has the shape {shape}, which its prior's {prior.shape()} does not fit"
            )
        return prior if kind == "simplex" else prior.expand(shape).to_event()

    def __str__(self) -> str:
        shown = (
            f"{key}={np.array2string(np.float32(v), threshold=6, precision=3)}" for key, v in self.parameters
        )
        return f"{self.name}({', '.join(shown)})"


@contextmanager
def replaced(priors: tuple[UserPrior, ...]) -> Iterator[None]:
    """A handler that puts the user's priors in force. It must enclose every latent site of a model."""
    by_site, met = {prior.site: prior for prior in priors}, []

    class Replace(numpyro.primitives.Messenger):
        def process_message(self, msg: dict) -> None:
            if (
                msg["type"] == "sample"
                and not msg["name"].startswith("y_")
                and not isinstance(msg["fn"], dist.Unit)
            ):
                met.append(msg["name"])
                if msg["name"] in by_site:
                    msg["fn"] = by_site[msg["name"]].replacing(msg["fn"])

    with Replace():
        yield
    for site in by_site.keys() - set(met):
        raise InputError(
            f"priors names {site!r}, which is no site of this model; the choices are {', '.join(met)}"
        )
