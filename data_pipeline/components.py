"""Connected components of a graph that is given by its edges. SciPy would add half to the size of the light install."""

import numpy as np


def connected_groups(first: np.ndarray, second: np.ndarray) -> list[np.ndarray]:
    """The sorted groups of indices that the edges (first[p], second[p]) connect. An index on no edge is in none."""
    if not len(first):
        return []
    nodes, ends = np.unique([first, second], return_inverse=True)
    ends, roots = ends.reshape(2, -1), np.arange(len(nodes))
    while np.any(roots[ends[0]] != roots[ends[1]]):
        # Each tree's root joins the lowest root that an edge leads to, and then every node points at its root.
        np.minimum.at(roots, roots[ends].max(axis=0), roots[ends].min(axis=0))
        while np.any(roots[roots] != roots):
            roots = roots[roots]
    return np.split(nodes[np.argsort(roots, kind="stable")], np.cumsum(np.unique_counts(roots).counts)[:-1])
