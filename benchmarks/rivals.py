"""The paper's rivals, and one learner per view, for `paper.py`.

MTMR, MTDA and HEGS are written here from the sentences that describe them in He et al. (§6.1.2 and §6.2).
They are not their authors' code, and may well be weaker or stronger than it. Every learner is a square-loss
ridge regression, with its ridge chosen by leave-one-out on the training rows.

Each takes the training views (NaN in a row that lacks one), the 0/1 labels and the test views, and returns
a score for each test row and label, with the threshold at 1/2.
"""

import numpy as np
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.linear_model import RidgeCV

RIDGES = np.logspace(-1, 4, 6)
KEPT = 0.9  # the share of variance that a low-dimensional space keeps


def has(x):
    return ~np.isnan(x[:, 0])


def standardised(train, test):
    """Each view centred, and its columns scaled unless they are 0/1."""
    pairs = []
    for x, new in zip(train, test, strict=True):
        seen = x[has(x)]
        scale = 1 if np.isin(seen, (0, 1)).all() else seen.std(0) + 1e-6
        pairs.append([((part - seen.mean(0)) / scale).astype(float) for part in (x, new)])
    return zip(*pairs, strict=True)


def ridge(x, y):
    return RidgeCV(RIDGES * (x**2).sum(1).mean() / 100).fit(x, y)


def learner(x, y):
    return ridge(x[has(x)], y[has(x)])


def apply(function, x):
    """A function of the rows that have the view, and NaN in the others."""
    return np.where(has(x)[:, None], function(np.nan_to_num(x)).reshape(len(x), -1), np.nan)


def per_view(train, y, test):
    """A learner for each view. A row is predicted by the best one that it can use, and by no other."""
    learners = [learner(x, y) for x in train]
    scores = np.full((len(test[0]), y.shape[1]), np.nan)
    for v in np.argsort([one.best_score_ for one in learners]):
        scores[has(test[v])] = learners[v].predict(test[v][has(test[v])])
    return scores


def mtmr(train, y, test, rounds=3):
    """A learner for each view and label, pulled in turn towards its projection on a manifold of learners.

    The manifold is the learners' leading principal subspace. A row takes the mean over its views.
    """
    scores = []
    for x, new in zip(train, test, strict=True):
        x, labels = x[has(x)], y[has(x)]
        first = ridge(x, labels)
        spectrum = np.linalg.svd(x, full_matrices=False)
        shrink = spectrum.S**2 / (spectrum.S**2 + first.alpha_)
        weights = first.coef_
        for _ in range(rounds):
            manifold = PCA(KEPT, svd_solver="full").fit(weights)
            prior = manifold.inverse_transform(manifold.transform(weights))
            weights = first.coef_ + prior - (prior @ spectrum.Vh.T * shrink) @ spectrum.Vh
        scores.append(new @ weights.T + labels.mean(0))
    return np.nanmean(scores, axis=0)


def mtda(train, y, test):
    """A discriminant map from each view, learned alone, into one latent space, and one learner there.

    The space is that of the labels' leading directions, as in least-squares discriminant analysis.
    """
    codes = PCA(KEPT, svd_solver="full").fit_transform(y)
    maps = [learner(x, codes) for x in train]

    def latent(views):
        return np.nanmean([apply(one.predict, x) for one, x in zip(maps, views, strict=True)], axis=0)

    return ridge(latent(train), y).predict(latent(test))


def hegs(train, y, test, clusters=8):
    """One learner on zero-padded rows, from the clusters in which the views are most evenly represented.

    Those are the rows that are distributed alike across the views. Three quarters of the rows are kept.
    """
    padded, present = np.nan_to_num(np.hstack(train)), np.column_stack([has(x) for x in train])
    member = KMeans(clusters, random_state=0).fit_predict(PCA(10, random_state=0).fit_transform(padded))
    shares = np.array([present[member == k].sum(0) + 1 for k in range(clusters)], float)
    shares /= shares.sum(1, keepdims=True)
    divergence = (shares * np.log(shares * present.sum() / present.sum(0))).sum(1)[member]
    kept = divergence <= np.quantile(divergence, 0.75)
    return ridge(padded[kept], y[kept]).predict(np.nan_to_num(np.hstack(test)))


RIVALS = {"per view": per_view, "HEGS*": hegs, "MTMR*": mtmr, "MTDA*": mtda}
