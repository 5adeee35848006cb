"""Which experts a fit will have. The data's shape decides, so fusion can compile before they exist."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from pmtl_bayes.assembly import Training
from pmtl_bayes.models.likelihoods import owners
from pmtl_bayes.models.mutual_information import Pairs
from pmtl_bayes.stacked.graph_fit import joint_widths
from pmtl_bayes.stacked.sharing import choose_pairs
from pmtl_bayes.stacked.table_experts import MOST_OUTPUTS, WORK


class Plan(NamedTuple):
    across: bool  # the expert that reads the predictions of all the targets
    tall: bool  # the additive model and the trees
    pairs: Pairs  # of coupled targets
    borrow: bool  # the expert that also learns from the rows of a target's partners

    @classmethod
    def of(cls, training: Training) -> Plan:
        """Where all the targets are paired, they share what they know through the coupling or not at all."""
        rows, labels, heads, settings = training.rows, training.labels, training.heads, training.settings
        pairs, curved = choose_pairs(labels, heads, settings), settings.basis != "linear"
        codes, owner = joint_widths(rows), owners(heads)
        width, labelled = codes.sum(), (~np.isnan(labels)).sum(0)[owner].sum()
        blocks = zip(codes, rows.blocks, strict=True)
        columns = sum(d for d, x in blocks if d == x.shape[1] and not sparse.issparse(x))
        tall = len(owner) <= MOST_OUTPUTS and len(rows) >= 60 and 4 * width * len(owner) <= labelled
        tall = tall and 2 * columns >= width  # thresholds lie in columns, and not in principal directions
        tall = bool(tall and labelled * width**2 < WORK)
        across = 2 * len(pairs) < len(heads) * (len(heads) - 1)
        pairs = pairs if settings.mi_weight != 0 or settings.inference == "cccp" else ()
        return cls(curved and across, curved and tall, pairs, bool(pairs) and settings.mi_weight != 0)

    @property
    def shared_experts(self) -> int:
        """How many there are besides the views' own."""
        return 1 + self.across + 2 * self.tall + self.borrow
