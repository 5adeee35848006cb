"""Two signs that a fit will look better than it is: a feature that gives a label away, and repeated rows."""

import numpy as np
from scipy import sparse

from pmtl_bayes.arrays import Array, Rows
from pmtl_bayes.data.names import Name
from pmtl_bayes.data.schema import Schema

SCREENED_ROWS, CHECKED_ROWS, CANDIDATES = 600, 5_000, 40
UNEXPLAINED_CLASSES, UNEXPLAINED_NUMBERS = 0.1, 0.02  # shares of a target's variation
COMMON = 0.2  # the share of the labelled rows that must have the column
PROBES, POOL, COLUMNS, NEIGHBOURS = 80, 12_000, 96, 20


def determining_columns(
    schema: Schema, rows: Rows, labels: Array, shuffled: Array
) -> list[tuple[Name, Name]]:
    """(column, target) pairs where the column alone all but fixes the label.

    Correlation picks each target's candidate in each view. Then rows are sorted by the candidate, and
    labels of neighbours compared, which finds thresholds and recoded copies as well as straight lines.
    Sparse views are passed over, since a word that settles a topic is ordinary.
    """
    screened = shuffled[:SCREENED_ROWS]
    outputs, owners = _outputs(schema, labels[screened])
    candidates: dict[tuple[int, int, int], float] = {}
    for v, (view, block) in enumerate(zip(schema.views, rows.blocks, strict=True)):
        has = rows.present[screened, v]
        if sparse.issparse(block) or not has.any():
            continue
        cells, own = np.nan_to_num(block[screened[has]]), outputs[has] - outputs[has].mean(0)
        strength = np.abs(own.T @ cells) / (np.linalg.norm(cells, axis=0) + 1e-6)
        best, top = strength.argmax(1), strength.max(1) / (np.linalg.norm(own, axis=0) + 1e-6)
        for c in np.flatnonzero(top > 0.3):
            key = v, view.origins[best[c]], owners[c]
            candidates[key] = max(top[c], candidates.get(key, 0))
    found = []
    for v, k, t in sorted(candidates, key=candidates.__getitem__, reverse=True)[:CANDIDATES]:
        view, target = schema.views[v], schema.targets[t]
        labelled = shuffled[~np.isnan(labels[shuffled, t])][:CHECKED_ROWS]
        cells = rows.blocks[v][np.ix_(labelled, np.flatnonzero(view.origins == k))]
        x, known = cells[:, 0] if cells.shape[1] == 1 else cells.argmax(1), ~np.isnan(cells[:, 0])
        if known.mean() > COMMON and _determines(x[known], labels[labelled[known], t], bool(target.classes)):
            found.append((view.columns[k], target.name))
    return list(dict.fromkeys(found))


def _outputs(schema: Schema, labels: Array) -> tuple[Array, Array]:
    """Centred labels with 0 for unknown, a column per class of a categorical target, and their targets."""
    widths = [min(head.classes, 20) if head.kind == "categorical" else 1 for head in schema.heads]
    owners = np.repeat(np.arange(len(widths)), widths)
    outputs = labels[:, owners].astype(np.float32)
    known = ~np.isnan(outputs)
    by_class = np.array(widths)[owners] > 1
    codes = np.arange(len(owners)) - np.searchsorted(owners, owners)
    outputs[:, by_class] = outputs[:, by_class] == codes[by_class]
    outputs[~known] = 0
    return known * (outputs - outputs.sum(0) / np.maximum(known.sum(0), 1).astype(np.float32)), owners


def _determines(x: Array, y: Array, discrete: bool) -> bool:
    if len(y) < 30:
        return False
    y = y[np.argsort(x, kind="stable")]
    if not discrete:
        return bool(np.mean(np.diff(y) ** 2) / 2 < UNEXPLAINED_NUMBERS * y.var())
    sizes = np.unique(y, return_counts=True)[1]
    by_chance = len(y) - (sizes**2).sum() / len(y)  # changes of class along a random order
    beyond_needed = np.count_nonzero(np.diff(y)) - (len(sizes) - 1)
    return bool(by_chance >= max(25, 5 * len(sizes)) and beyond_needed < UNEXPLAINED_CLASSES * by_chance)


def near_duplicate_share(rows: Rows) -> float:
    """The share of rows that are far closer to one other row than to their twentieth neighbour.

    Rows with few cells, or with a few coarse ones, are alike by chance, and are not judged.
    """
    rng = np.random.default_rng(0)
    cells = _sketch(rows.take(slice(POOL)), rng)
    neighbours = min(NEIGHBOURS, len(cells) // 3)
    if neighbours < 5:
        return 0.0
    detail = _detail(cells[:: max(1, len(cells) // 500)])
    seen = (~np.isnan(cells)).astype(np.float32)
    cells = np.nan_to_num(cells)
    probes = rng.choice(len(cells), min(PROBES, len(cells)), replace=False)
    weights = seen[probes] * detail
    shared = weights @ seen.T
    squares = (weights * cells[probes] ** 2) @ seen.T + weights @ (cells**2).T
    distances = (squares - 2 * (weights * cells[probes]) @ cells.T) / np.maximum(shared, 1)
    comparable = shared >= np.maximum(5, 0.6 * weights.sum(1, keepdims=True))
    comparable[np.arange(len(probes)), probes] = False
    close = 0
    for own, others in zip(distances, comparable, strict=True):
        if len(own := np.sort(own[others])) > 2 * neighbours:
            close += own[0] < 0.15 * own[neighbours] and own[neighbours] > 0.15 * own[len(own) // 2] > 0
    return float(close / len(probes))


def _detail(cells: Array) -> Array:
    """How much each column tells rows apart: 1 at most, and less if it is coarse or is echoed by others."""
    steps = (np.diff(np.sort(cells, axis=0), axis=0) > 0).sum(0)
    known = np.nan_to_num(cells)
    unit = known / (np.linalg.norm(known, axis=0) + 1e-6)
    echoes = np.maximum(((unit.T @ unit) ** 2).sum(0), 1)
    return (np.select([steps >= 10, steps > 0], [1, 0.25]) / echoes).astype(np.float32)


def _sketch(rows: Rows, rng: np.random.Generator) -> Array:
    """A few columns that stand for all: some of each dense view, and random sums of each sparse one."""
    total = sum(block.shape[1] for block in rows.blocks)
    parts = []
    for block, present in zip(rows.blocks, rows.present.T, strict=True):
        width = block.shape[1]
        count = min(width, max(2, COLUMNS * width // total))
        if isinstance(block, np.ndarray):
            parts.append(block[:, np.linspace(0, width - 1, count).astype(int)])
        else:
            sums = block @ rng.standard_normal((width, count), np.float32)
            lengths = np.linalg.norm(sums, axis=1, keepdims=True) / count**0.5
            parts.append(sums / np.where(present[:, None] & (lengths > 0), lengths, np.float32("nan")))
    return np.hstack(parts)
