"""The training rows as batches of the model, with a start: all that the engines share."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import jax
import numpy as np

from pmtl_bayes.arrays import Array, Head, Rows
from pmtl_bayes.assembly import VARIANTS, Settings, Training
from pmtl_bayes.data.privacy import standing_out
from pmtl_bayes.errors import InputError
from pmtl_bayes.inference.density import Density
from pmtl_bayes.inference.sampling import RARE, rarity
from pmtl_bayes.inference.standardised import Framed, Standardised
from pmtl_bayes.models.dictionary import Treatment, label_codes, nearest
from pmtl_bayes.models.families import responses
from pmtl_bayes.models.gpmt import Batch, GpmtSpec, gpmt
from pmtl_bayes.models.mutual_information import Coupling
from pmtl_bayes.published.coding import ViewCoder, encode, learn_coders
from pmtl_bayes.published.start import Start, base_rates, spectral_start
from pmtl_bayes.runtime.parallel import serial_blas
from pmtl_bayes.stacked.completion import Graph
from pmtl_bayes.stacked.graph_fit import learn_graph

LAMBDA1, LAMBDA2 = 0.1, 0.01  # the middle of the paper's grids
UNLABELLED = 3.0  # λ1 without labels, where the factors are to reconstruct what only one view has too
BATCH = 512  # rows, at most; a row's neighbours come from its own batch
START_BATCHES = 16
RANK = 256  # directions kept of a wide view, unless the latent space is larger


def default_latent_size(columns: int, inference: str) -> int:
    """The paper's 100, and for its wide sets as many as a view keeps. NUTS needs far fewer."""
    if inference == "nuts":
        return 4
    return RANK if columns >= 3000 else 100


def joined(batches: list[Batch], weight: float = 1.0) -> Batch:
    """Batches, end to end. They then hold all the rows, so the mutual information is exact."""
    first, starts = batches[0], np.cumsum([0, *(len(batch.seen) for batch in batches[:-1])])
    names = "present", "codes", "cells", "seen", "labels", "linked", "mass", "site"
    coupling = first.coupling and Coupling(
        first.coupling.weight, np.concatenate([batch.coupling.mass for batch in batches if batch.coupling])
    )
    return first._replace(
        inputs=np.concatenate([batch.inputs for batch in batches], axis=1),
        neighbours=np.concatenate(
            [batch.neighbours + start for batch, start in zip(batches, starts.tolist(), strict=True)]
        ),
        weight=np.float32(weight),
        coupling=coupling,
        **{
            n: np.concatenate([getattr(b, n) for b in batches])
            for n in names
            if getattr(first, n) is not None
        },
    )


def as_batch(
    coders: Sequence[ViewCoder], graph: Graph | None, rows: Rows, labels: Array, codes: Array, groups: Array
) -> Batch:
    """Rows that are each other's neighbours. The weights and strengths are left at 1."""
    inputs, present, cells, seen = encode(coders, rows, graph=graph)
    neighbours, linked = nearest(codes, ~np.isnan(labels).all(1), groups)
    arrays = (
        inputs,
        present,
        codes,
        cells,
        seen,
        labels.astype("float32"),
        neighbours,
        linked.astype("float32"),
    )
    one = np.float32(1)
    return Batch(*arrays, one, one, one, one, {}, site=rows.site)


@dataclass(frozen=True)
class Problem:
    spec: GpmtSpec
    coders: tuple[ViewCoder, ...]
    graph: Graph  # fills a view's stray gaps, and any gap given labels
    batches: list[Batch]  # alike in shape, and each weighted to stand for all the rows
    positions: Array  # of the batches' rows among the training rows, end to end, and -1 for padding
    sample: Batch  # some of the batches, joined
    start: Start

    @classmethod
    @serial_blas()
    def of(
        cls,
        rows: Rows,
        labels: Array,
        heads: tuple[Head, ...],
        groups: Array | None,
        settings: Settings,
        rng: np.random.Generator,
        variant: str = "gpmt",
        mass: Array | None = None,
    ) -> Problem:
        if variant not in VARIANTS:
            raise InputError(f"preset must be one of {', '.join(VARIANTS)}, not {variant!r}")
        if settings.basis not in (None, "linear", "kernel"):
            raise InputError(f"basis must be 'linear' or 'kernel' under a preset, not {settings.basis!r}")
        order = rng.permutation(np.flatnonzero(rows.present.any(1)))
        if not len(order):
            raise InputError("no training row has any view")
        columns = sum(block.shape[1] for block in rows.blocks)
        z = settings.latent_size or default_latent_size(columns, settings.inference)
        rank = max(min(RANK, 8 * RANK // len(rows.blocks)), settings.latent_size or 0, 32)
        coders = learn_coders(rows, rank, settings.basis == "kernel", rng)
        graph = learn_graph(
            Training(rows, labels, heads, groups, settings, rng.spawn(1)[0], mass), with_edges=False
        )
        ranks, widths = tuple(c.rank for c in coders), tuple(c.width for c in coders)
        spec = GpmtSpec(
            heads,
            ranks,
            widths,
            min(z, sum(ranks), sum(widths)),
            settings.completion or "product",
            None if variant == "gpmt-i" or not heads else "integrated",
            variant == "gpmt-u",
            settings.informative,
            sites=settings.sites,
            priors=settings.priors,
        )

        outputs = responses(heads, labels)
        learned, count = standing_out(outputs, groups), -(-len(order) // BATCH)
        # A row of a rare class is shared out among many batches, so that every step meets it.
        repeats = (rarity(outputs[order]) / RARE).astype(int).clip(1, count)
        shares, order = np.zeros(len(rows)), order.repeat(repeats)
        shares[order] = 1 / repeats.repeat(repeats)
        mass = mass if (repeats == 1).all() else shares * (1 if mass is None else mass)
        codes, groups = (
            label_codes(heads, labels) * learned,
            np.arange(len(rows)) if groups is None else groups,
        )
        shared = {
            "weight": np.float32(count := -(-len(order) // BATCH)),
            "lambda1": np.float32(
                (LAMBDA1 if heads else UNLABELLED) if settings.lambda1 is None else settings.lambda1
            ),
            "lambda2": np.float32(LAMBDA2 if settings.lambda2 is None else settings.lambda2),
            "code_slope": np.sqrt(base_rates(heads, labels)[1]),
            "learned": None if learned.all() else learned.astype("float32"),
        }
        batches, positions, size = [], [], -(-len(order) // count)
        for b in range(count):
            padding = (np.arange(size) >= len(order[b::count]))[:, None]  # a row with no view and no label
            taken = rows.take(index := np.resize(order[b::count], size))
            taken, given = (
                replace(taken, present=taken.present & ~padding),
                np.where(padding, np.nan, labels[index]),
            )
            batch = as_batch(coders, graph, taken, given, codes[index] * ~padding, groups[index])
            batches.append(
                batch._replace(mass=None if mass is None else mass[index].astype("float32"), **shared)
            )
            positions.append(np.where(padding[:, 0], -1, index))
        sample = joined(batches[:START_BATCHES], max(count / START_BATCHES, 1))
        start = spectral_start(spec, sample)
        batches = [batch._replace(typical=np.float32(start.head_scale)) for batch in batches]
        return cls(spec, coders, graph, batches, np.concatenate(positions), sample, start)

    @property
    def rows(self) -> int:
        return len(self.batches) * len(self.batches[0].seen)

    def frame(
        self, batches: list[Batch], stride: float = 1.0, dictionary: Treatment = "integrated"
    ) -> tuple[Standardised, list[Framed]]:
        """The density, with M so treated, about the start and in units of `stride` spreads."""
        plain = Density.of(
            gpmt, replace(self.spec, dictionary=self.spec.dictionary and dictionary), batches[0]
        )
        spreads = {name: 2 / np.sqrt(self.rows + 16) for name, _ in plain.sites} | self.start.spreads
        origin, unit = jax.device_put((plain.flatten(self.start.values), plain.flatten(spreads) * stride))
        return Standardised(gpmt, plain.spec, plain.sites), [Framed(origin, unit, data) for data in batches]
