"""The records of the presets that have changed since format 2. Each step takes the stored fields."""

from collections.abc import Callable

from pmtl_bayes.arrays import Array
from pmtl_bayes.inference.posterior import Posterior
from pmtl_bayes.models.gpmt import GpmtSpec
from pmtl_bayes.published.coding import ViewCoder
from pmtl_bayes.published.disagreement import Disagreement
from pmtl_bayes.published.fitted import Published


def published(
    spec: GpmtSpec,
    coders: tuple[ViewCoder, ...],
    posterior: Posterior,
    doubt: dict[str, Array],
    typical: float,
) -> Published:
    disagreement = Disagreement(doubt["delta"], doubt["disagreement"], doubt["usual"])
    return Published(spec, coders, posterior, doubt["profile"], typical, disagreement=disagreement)


STEPS: dict[str, Callable[..., object]] = {"Doubt": dict, "Published": published}
