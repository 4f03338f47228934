"""Where a device's sensor usually rests in each class: what its personal model remembers beside its weights.

One person sits in a few ways and stands in a few others, and those lie too close for a small network to
part them. A class therefore loses log(d² + NEAR) from its logit, where d is the distance from the window's
level, its mean over time, to the nearest that the class was recorded at. Far from all, none gains.
"""

import numpy as np

from learn.layout import Floats, Labels

PER_CLASS = 12
NEAR = 1e-3  # as a squared distance between scaled windows

_REFINEMENTS = 5


def usual_levels(windows: Floats, labels: Labels, classes: int) -> Floats:
    """[class, PER_CLASS, channel]. A class that was never recorded may be wherever any was."""
    levels = windows.mean(axis=1)
    return np.stack([_centres(levels[labels == one] if one in labels else levels) for one in range(classes)])


def penalties(windows: Floats, usual: Floats) -> Floats:
    """[window, class]"""
    nearest = [_squared_distances(windows.mean(axis=1), own).min(axis=1) for own in usual]
    result: Floats = np.log(np.stack(nearest, axis=1) + np.float32(NEAR))
    return result


def _centres(points: Floats) -> Floats:
    """k-means, started from points that lie far apart."""
    chosen = [_squared_distances(points, points.mean(axis=0, keepdims=True)).argmin()]
    while len(chosen) < PER_CLASS:
        chosen.append(_squared_distances(points, points[chosen]).min(axis=1).argmax())
    centres = points[chosen]
    for _ in range(_REFINEMENTS):
        nearest = _squared_distances(points, centres).argmin(axis=1)
        for centre in np.unique(nearest):
            centres[centre] = points[nearest == centre].mean(axis=0)
    return centres


def _squared_distances(points: Floats, centres: Floats) -> Floats:
    distances: Floats = np.square(points[:, None] - centres).sum(axis=2)
    return distances
