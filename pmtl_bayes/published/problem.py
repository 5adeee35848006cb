"""The training rows as batches of the model, with a start: all that the engines share."""

from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

from pmtl_bayes.arrays import Array, Head, Rows
from pmtl_bayes.assembly import Settings
from pmtl_bayes.errors import InputError
from pmtl_bayes.inference.density import Density
from pmtl_bayes.inference.standardised import Framed, Standardised
from pmtl_bayes.models.dictionary import label_codes, nearest
from pmtl_bayes.models.gpmt import Batch, GpmtSpec, gpmt
from pmtl_bayes.published.coding import ViewCoder, encode, learn_coders
from pmtl_bayes.published.start import Start, spectral_start
from pmtl_bayes.runtime.parallel import serial_blas

VARIANTS = ("gpmt", "gpmt-u", "gpmt-i")
LAMBDA1, LAMBDA2 = 0.1, 0.01  # the middle of the paper's grids
BATCH = 512  # rows, at most; a row's neighbours come from its own batch
START_BATCHES = 16
RANK = 256  # directions kept of a wide view, unless the latent space is larger


def default_latent_size(columns: int, inference: str) -> int:
    """The paper's 100, and for its wide sets as many as a view keeps. NUTS needs far fewer."""
    if inference == "nuts":
        return 4
    return RANK if columns >= 3000 else 100


def joined(batches: list[Batch], weight: float = 1.0) -> Batch:
    """Batches of one size, end to end."""
    names = "present", "codes", "cells", "seen", "labels", "linked"
    fields: dict[str, Any] = {name: np.concatenate([getattr(b, name) for b in batches]) for name in names}
    return batches[0]._replace(
        inputs=np.concatenate([batch.inputs for batch in batches], axis=1),
        neighbours=np.concatenate([b.neighbours + i * len(b.labels) for i, b in enumerate(batches)]),
        weight=np.float32(weight),
        **fields,
    )


@dataclass(frozen=True)
class Problem:
    spec: GpmtSpec
    coders: tuple[ViewCoder, ...]
    batches: list[Batch]  # alike in shape, and each weighted to stand for all the rows
    sample: Batch  # some of them, joined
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
        ranks, widths = tuple(c.rank for c in coders), tuple(c.width for c in coders)
        spec = GpmtSpec(
            heads,
            ranks,
            widths,
            min(z, sum(ranks), sum(widths)),
            settings.completion or "product",
            None if variant == "gpmt-i" else "integrated",
            variant == "gpmt-u",
            settings.informative,
        )

        codes, count = label_codes(heads, labels), -(-len(order) // BATCH)
        groups = np.arange(len(rows)) if groups is None else groups
        lambda1 = LAMBDA1 if settings.lambda1 is None else settings.lambda1
        lambda2 = LAMBDA2 if settings.lambda2 is None else settings.lambda2
        batches, size = [], -(-len(order) // count)
        for index in np.array_split(order, count):
            padding = np.arange(size) >= len(index)  # a row with no view and no label
            index = np.resize(index, size)
            taken = rows.take(index)
            inputs, present, cells, seen = encode(
                coders, replace(taken, present=taken.present & ~padding[:, None])
            )
            own = np.where(padding[:, None], np.nan, labels[index]).astype("float32")
            coded = codes[index] * ~padding[:, None]
            neighbours, linked = nearest(coded, ~np.isnan(own).all(1), groups[index])
            numbers = np.float32(count), np.float32(lambda1), np.float32(lambda2), np.float32(1)
            arrays = inputs, present, coded, cells, seen, own, neighbours, linked.astype("float32")
            batches.append(Batch(*arrays, *numbers, {}))
        sample = joined(batches[:START_BATCHES], max(count / START_BATCHES, 1))
        start = spectral_start(spec, sample)
        batches = [batch._replace(typical=np.float32(start.head_scale)) for batch in batches]
        return cls(spec, coders, batches, sample, start)

    @property
    def rows(self) -> int:
        return len(self.batches) * len(self.batches[0].labels)

    def frame(
        self, batches: list[Batch], stride: float = 1.0, **changes: Any
    ) -> tuple[Standardised, list[Framed]]:
        """The density, with `changes` to the spec, about the start and in units of `stride` spreads."""
        plain = Density.of(gpmt, replace(self.spec, **changes), batches[0])
        spreads = {name: 2 / np.sqrt(self.rows + 16) for name, _ in plain.sites} | self.start.spreads
        origin, unit = jax.device_put((plain.flatten(self.start.values), plain.flatten(spreads) * stride))
        return Standardised(gpmt, plain.spec, plain.sites), [Framed(origin, unit, data) for data in batches]
