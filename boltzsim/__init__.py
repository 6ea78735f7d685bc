"""Ising, Hopfield, Boltzmann machine and RBM models on one sampler layer, with checked partition functions."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from boltzsim._version import __version__ as __version__

if TYPE_CHECKING:
    from boltzsim.core.errors import InputError as InputError
    from boltzsim.core.errors import WithheldWarning as WithheldWarning
    from boltzsim.estimates.ground import ground_state as ground_state
    from boltzsim.estimates.partition import log_z as log_z
    from boltzsim.estimates.recall import recall as recall
    from boltzsim.estimates.sampling import sample as sample
    from boltzsim.estimates.thermal import thermodynamics as thermodynamics
    from boltzsim.io.data import read_data as read_data
    from boltzsim.io.export import to_csv as to_csv
    from boltzsim.io.formats import read_model as read_model
    from boltzsim.io.formats import write_model as write_model
    from boltzsim.io.load import load as load
    from boltzsim.io.save import save as save
    from boltzsim.learning.comparison import compare as compare
    from boltzsim.learning.comparison import fit_matched as fit_matched
    from boltzsim.learning.divergence import kl_divergence as kl_divergence
    from boltzsim.learning.fitting import fit as fit
    from boltzsim.learning.likelihood import log_likelihood as log_likelihood
    from boltzsim.models import DBN as DBN
    from boltzsim.models import RBM as RBM
    from boltzsim.models import BoltzmannMachine as BoltzmannMachine
    from boltzsim.models import Hopfield as Hopfield
    from boltzsim.models import Ising as Ising
    from boltzsim.plots import plot as plot
    from boltzsim.samplers.annealing import ais as ais
    from boltzsim.samplers.markov import gibbs as gibbs
    from boltzsim.samplers.markov import parallel_tempering as parallel_tempering
    from boltzsim.scans.scan import scan as scan

# Imported on first use, so that the command line starts without numba, xarray or matplotlib.
_EXPORTS = {
    "core.errors": ["InputError", "WithheldWarning"],
    "estimates.ground": ["ground_state"],
    "estimates.partition": ["log_z"],
    "estimates.recall": ["recall"],
    "estimates.sampling": ["sample"],
    "estimates.thermal": ["thermodynamics"],
    "io.data": ["read_data"],
    "io.export": ["to_csv"],
    "io.formats": ["read_model", "write_model"],
    "io.load": ["load"],
    "io.save": ["save"],
    "learning.comparison": ["compare", "fit_matched"],
    "learning.divergence": ["kl_divergence"],
    "learning.fitting": ["fit"],
    "learning.likelihood": ["log_likelihood"],
    "models": ["DBN", "RBM", "BoltzmannMachine", "Hopfield", "Ising"],
    "plots": ["plot"],
    "samplers.annealing": ["ais"],
    "samplers.markov": ["gibbs", "parallel_tempering"],
    "scans.scan": ["scan"],
}
_MODULE_OF = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = sorted(_MODULE_OF)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'boltzsim' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"boltzsim.{_MODULE_OF[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
