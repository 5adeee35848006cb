"""The same fits with JAX on the CPU and on this machine's GPU: their seconds, and how far the answers differ.

    uv run python benchmarks/devices.py

It needs JAX's CUDA plugin, and no data folder. Each fit runs in a fresh process, with its compilation.
"Another seed" is how far a second CPU fit with another `random_state` is from the first.
"""

import os
import time

import numpy as np
import pandas as pd
import scale
from harness import apart, parser, table

TEST_ROWS = 1000
FITS = {
    "default": ("NHANES", 5000, {}),
    "default, map": ("NHANES", 5000, {"inference": "map"}),
    "default, nuts": ("NHANES", 1000, {"inference": "nuts"}),
    "default, streamed": ("survey", 200_000, {}),
    "preset, svi": ("NHANES", 5000, {"preset": "gpmt"}),
    "preset, map": ("NHANES", 5000, {"preset": "gpmt", "inference": "map"}),
    "preset, bgd": ("NHANES", 5000, {"preset": "gpmt", "inference": "bgd"}),
    "preset, nuts": ("survey", 1000, {"preset": "gpmt", "inference": "nuts", "latent_size": 2}),
    "preset, svi, large": ("survey", 50_000, {"preset": "gpmt"}),
}


def measure(name, platform, seed):
    """The fit's seconds, and its log loss and probabilities on other rows."""
    os.environ["JAX_PLATFORMS"] = platform
    from pmtl_bayes import PartialMultiTask, datasets

    source, rows, options = FITS[name]
    if source == "NHANES":
        data = datasets.nhanes()
        both, views, targets = data.X.join(data.y).sample(frac=1, random_state=0), data.views, data.targets
    else:
        both = pd.concat(scale.survey(rows + TEST_ROWS, 0), ignore_index=True)
        views, targets = scale.VIEWS, scale.TARGETS
    X, y = both.drop(columns=list(targets)), both[list(targets)]
    start = time.perf_counter()
    model = PartialMultiTask(views, targets, random_state=seed, **options).fit(X[:rows], y[:rows])
    seconds, X, y = time.perf_counter() - start, X[-TEST_ROWS:], y[-TEST_ROWS:]
    return seconds, -model.score(X, y), model.predict_proba(X).to_numpy()


def row(name, reseed):
    (cpu, loss, ours), (gpu, its_loss, theirs) = (apart(measure, name, p, 0) for p in ("cpu", "cuda"))
    found = {"fit": name, "data": "{1:,} of {0}".format(*FITS[name]), "CPU s": cpu, "GPU s": gpu}
    found |= {"CPU loss": f"{loss:.4f}", "GPU loss": f"{its_loss:.4f}"}
    gaps = {"mean gap": np.nanmean(abs(ours - theirs)), "largest": np.nanmax(abs(ours - theirs))}
    if reseed:
        gaps["another seed"] = np.nanmean(abs(ours - apart(measure, name, "cpu", 1)[2]))
    return found | {label: f"{gap:.1g}" for label, gap in gaps.items()}


if __name__ == "__main__":
    arguments = parser(__doc__, folder=False)
    arguments.add_argument("--fits", nargs="+", choices=list(FITS), default=list(FITS))
    arguments.add_argument("--reseed", action="store_true", help="add the column of another seed")
    args = arguments.parse_args()
    table(row(name, args.reseed) for name in args.fits)
