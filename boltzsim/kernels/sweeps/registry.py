"""The memory layouts, and the choice among them. It depends on the couplings and the work, never on the threads."""

import numpy as np

from boltzsim.kernels.sweeps.bands import BANDED, WHOLE
from boltzsim.kernels.sweeps.dense import BIPARTITE, DENSE
from boltzsim.kernels.sweeps.gathered import GATHERED
from boltzsim.kernels.sweeps.joint_flips import with_joint_flips
from boltzsim.kernels.sweeps.layout import Couplings, LayoutKind, Work
from boltzsim.kernels.sweeps.sparse import SPARSE
from boltzsim.kernels.sweeps.swendsen_wang import with_clusters
from boltzsim.kernels.sweeps.tiny import TINY

LAYOUTS = {
    "banded": BANDED,
    "whole": WHOLE,
    "gathered": GATHERED,
    "sparse": SPARSE,
    "tiny": TINY,
    "dense": DENSE,
    "bipartite": BIPARTITE,
}
CLUSTER_LAYOUTS = {f"clustered {name}": with_clusters(LAYOUTS[name]) for name in ("banded", "whole", "gathered")}


def cheapest(couplings: Couplings, work: Work) -> tuple[LayoutKind, float]:
    """The best layout for this work, and its estimated CPU cycles for one sweep of all replicas."""
    kinds = CLUSTER_LAYOUTS if work.cluster and len(couplings) else LAYOUTS
    if work.stiff_from < np.inf and not work.cluster:
        joint = with_joint_flips(work.stiff_from)
        kinds = {"joint": joint} if joint.cycles(couplings, work) < np.inf else kinds
    return min(((kind, kind.cycles(couplings, work)) for kind in kinds.values()), key=lambda pair: pair[1])
