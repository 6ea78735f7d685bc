"""dimod's models in and out, and a dimod sampler of the Boltzmann distribution."""

from typing import TYPE_CHECKING, Any

import numpy as np

from boltzsim.core.arguments import one_temperature, whole_number
from boltzsim.core.errors import require_extra
from boltzsim.io.bqm import from_bqm, to_bqm

if TYPE_CHECKING:
    import dimod
else:
    dimod = require_extra("dimod", "dimod")

__all__ = ["BoltzmannSampler", "from_bqm", "to_bqm"]

_PASSED_ON = ("time_limit", "seed", "threads", "progress")


class BoltzmannSampler(dimod.Sampler):
    """Draws close to independent states from exp(-E / kT) / Z, through `boltzsim.sample`."""

    @property
    def parameters(self) -> dict[str, list[str]]:
        return {name: [] for name in ("kT", "num_reads", *_PASSED_ON)}

    @property
    def properties(self) -> dict[str, Any]:
        return {}

    def sample(self, bqm: Any, *, kT: float = 1.0, num_reads: int = 100, **parameters: Any) -> Any:
        """A `SampleSet` of `num_reads` states, in the variables and the vartype of `bqm`.

        `time_limit`, `seed`, `threads` and `progress` are those of `boltzsim.sample`. The set's `info` has `kT`, the
        `seed`, and the `status`, `reason` and `method_used` of the draw.
        """
        from boltzsim.estimates.sample import sample

        kT, num_reads = one_temperature(kT), whole_number(num_reads, "num_reads")
        variables, states, info = list(bqm.variables), np.empty((num_reads, 0), np.int8), {"kT": kT}
        options = self.remove_unknown_kwargs(**parameters)
        if variables:
            result = sample(from_bqm(bqm), kT=kT, n=num_reads, **options)
            states = result["state"].values
            info |= {name: result[name].item() for name in ("status", "reason", "method_used")}
            info["seed"] = result.attrs["seed"]
        return dimod.SampleSet.from_samples_bqm((states, variables), bqm, info=info, sort_labels=False)
