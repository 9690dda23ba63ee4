"""Connected components of a graph that is given by its edges."""

import numpy as np


def connected_groups(first: np.ndarray, second: np.ndarray) -> list[np.ndarray]:
    """The sorted groups of indices that the edges (first[p], second[p]) connect. An index on no edge is in none."""
    if not len(first):  # as is usual, which saves the import
        return []
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    nodes, ends = np.unique([first, second], return_inverse=True)
    graph = coo_array((np.ones(len(first), bool), tuple(ends.reshape(2, -1))), (len(nodes),) * 2)
    _, group = connected_components(graph, directed=False)
    return np.split(nodes[np.argsort(group, kind="stable")], np.cumsum(np.bincount(group))[:-1])
