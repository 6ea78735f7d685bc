"""What the readers of arrays have in common."""

import math
from collections.abc import Callable
from typing import Any

import scipy.sparse as sp

from boltzsim.core.limits import require_memory

# Each array, dense or in compressed rows, is unpacked only when its function is called.
Arrays = dict[str, Callable[[], Any]]

MATLAB_ITEM_SIZES = {"double": 8, "single": 4, "logical": 1, "sparse": 0} | {
    f"{sign}int{bits}": bits // 8 for sign in ("", "u") for bits in (8, 16, 32, 64)
}


def checked_sparse(matrix: Any) -> Any:
    """A sparse matrix in compressed rows, if it fits in memory at a byte an entry. A dense array passes as it is."""
    if not sp.issparse(matrix):
        return matrix
    n_bytes = 3 * math.prod(matrix.shape) + 8 * matrix.shape[0]
    require_memory(n_bytes, f"a sparse array of shape {matrix.shape}, written out,", "split it")
    # SciPy trusts the indices, and one that is out of range crashes the process.
    if hasattr(matrix, "check_format"):
        matrix.check_format(full_check=True)
    return sp.csr_array(matrix)
