"""Plots of a fitted model. Each returns a matplotlib `Figure` that pyplot does not know of."""

from pmtl_bayes.plots.clinical import discrimination
from pmtl_bayes.plots.interpretation import effect, effects, explanation, risks
from pmtl_bayes.plots.mapping import correspondence, residual_correlations
from pmtl_bayes.plots.reliability import calibration
from pmtl_bayes.plots.rows import embedding, missing_views
from pmtl_bayes.plots.sequence import arrivals
from pmtl_bayes.plots.views import variance_explained, view_graph, view_weights, view_worth

__all__ = [
    "arrivals",
    "calibration",
    "correspondence",
    "discrimination",
    "effect",
    "effects",
    "embedding",
    "explanation",
    "missing_views",
    "residual_correlations",
    "risks",
    "variance_explained",
    "view_graph",
    "view_weights",
    "view_worth",
]
