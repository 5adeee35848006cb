"""GPMT as published, and its two ablations: one joint density, fitted by any engine."""

from pmtl_bayes.published.fit import VARIANTS, fit_published
from pmtl_bayes.published.fitted import Published

__all__ = ["VARIANTS", "Published", "fit_published"]
