"""Average linkage on cosine distance, in time and memory that are linear in the fleet."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from coordinator import accelerator
from learn import seeds
from learn.layout import Floats

SKETCH_SIZE = 2048  # moves a cosine by about 1/√2048, or 0.02
MOST_LINKED = 1000  # vectors that are compared in pairs
_ROWS_AT_ONCE = 1000
_PASSES = 3  # the later ones mend what the sketches' noise did to the sample's clusters


def sketcher(size: int, seed: int) -> Callable[[Floats], Floats]:
    """A count sketch (Charikar, Chen and Farach-Colton, 2002), which keeps products in expectation."""
    random = seeds.generator(seed, "sketch")
    buckets = random.integers(SKETCH_SIZE, size=size)
    signs = 2 * random.integers(2, size=size, dtype=np.int8) - 1
    return lambda vector: np.bincount(buckets, signs * vector, SKETCH_SIZE).astype(np.float32)


def agglomerate(vectors: Sequence[Floats], clusters: int, seed: int = 0) -> list[int]:
    """Clusters are numbered in the order of their first member.

    Of more than MOST_LINKED vectors a sample is linked. Then each vector joins the cluster to whose
    members its mean distance is least, which is the linkage's own rule.
    """
    if len(vectors) <= clusters:
        return list(range(len(vectors)))
    count = max(MOST_LINKED, 2 * clusters)
    sample = np.sort(seeds.generator(seed, "linked").permutation(len(vectors))[:count])
    linked = _directions([vectors[position] for position in sample.tolist()])
    own = _link(linked, clusters)
    if len(sample) == len(vectors):
        return [int(label) for label in own]
    centres = np.stack([linked[own == cluster].mean(axis=0) for cluster in range(clusters)])
    for _ in range(_PASSES):
        labels, centres = _nearest(vectors, centres)
    numbers = {label: number for number, label in enumerate(dict.fromkeys(labels.tolist()))}
    return [numbers[label] for label in labels.tolist()]


def products(left: NDArray[np.float64], right: NDArray[np.float64]) -> NDArray[np.float64]:
    """Of each row on the left with each on the right. All the heavy arithmetic of clustering is here."""
    on = accelerator.current()
    return on.get(on.put(left) @ on.put(right).T)


def _nearest(
    vectors: Sequence[Floats], centres: NDArray[np.float64]
) -> tuple[NDArray[np.intp], NDArray[np.float64]]:
    """Each vector's cluster, and each cluster's new mean direction."""
    labels, sums = np.empty(len(vectors), np.intp), np.zeros_like(centres)
    for start in range(0, len(vectors), _ROWS_AT_ONCE):
        rows = _directions(vectors[start : start + _ROWS_AT_ONCE])
        nearest = labels[start : start + _ROWS_AT_ONCE] = products(rows, centres).argmax(axis=1)
        for cluster in np.unique(nearest):
            sums[cluster] += rows[nearest == cluster].sum(axis=0)
    return labels, sums / np.maximum(np.bincount(labels, minlength=len(centres)), 1)[:, None]


def _directions(vectors: Sequence[Floats]) -> NDArray[np.float64]:
    rows = np.array(vectors, np.float64)
    lengths = np.sqrt(np.einsum("ij,ij->i", rows, rows))
    rows /= np.maximum(lengths, 1e-30)[:, None]  # a device may not have moved at all
    return rows


def _link(directions: NDArray[np.float64], clusters: int) -> NDArray[np.intp]:
    from scipy.cluster.hierarchy import cut_tree, linkage  # slow to import, and needed once

    distances = np.maximum(1 - products(directions, directions), 0)
    tree = linkage(distances[np.triu_indices(len(directions), 1)], "average")
    labels: NDArray[np.intp] = cut_tree(tree, clusters).ravel()
    return labels
