"""Quadrianto et al.'s own model: linear classifiers on fixed features, coupled by mutual information."""

from typing import NamedTuple

import numpy as np

from pmtl_bayes.arrays import Head, Parameters, Tensor
from pmtl_bayes.models.families import family_priors, owners
from pmtl_bayes.models.families.base import Prior
from pmtl_bayes.models.likelihoods import observe
from pmtl_bayes.models.mutual_information import Coupling, Pairs, chances, couple, coupled
from pmtl_bayes.models.priors import sample_priors


class ClassifierData(NamedTuple):
    features: Tensor  # (n, F), in units of the weights' prior, and with a constant
    labels: Tensor
    weight: Tensor
    coupling: Coupling


type ClassifierSpec = tuple[tuple[Head, ...], Pairs]


def predictor(heads: tuple[Head, ...], sites: Parameters, data: ClassifierData) -> tuple[Tensor, Tensor]:
    eta = data.features @ sites["weights"]
    return eta, eta.__array_namespace__().zeros((len(eta), len(heads)), np.float32)


def classifiers(spec: ClassifierSpec, data: ClassifierData) -> None:
    heads, pairs = spec
    shape = data.features.shape[1], len(owners(heads))
    sites = sample_priors({"weights": Prior(0.0, 1.0, shape, ())} | family_priors(heads))
    eta, variance = predictor(heads, sites, data)
    observe(heads, eta, variance, data.labels, data.weight, sites)
    couple(heads, pairs, chances(heads, coupled(pairs), eta, variance, sites), data.labels, data.coupling)
