"""Which things a chain of links joins."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components


def joined(count: int, *pairs: np.ndarray) -> np.ndarray:
    """One number for all that a chain of pairs joins. Pairs of indices come one to a row."""
    ends = np.concatenate(pairs).T
    links = sparse.coo_array((np.ones(ends.shape[1], bool), tuple(ends)), (count, count))
    return connected_components(links, directed=False)[1]
