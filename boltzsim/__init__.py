"""Ising, Hopfield, Boltzmann machine and RBM models on one sampler layer, with checked partition functions."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from boltzsim._version import __version__ as __version__

if TYPE_CHECKING:
    from boltzsim.core.errors import InputError as InputError
    from boltzsim.core.errors import WithheldWarning as WithheldWarning
    from boltzsim.estimates.log_z import log_z as log_z
    from boltzsim.estimates.sample import sample as sample
    from boltzsim.estimates.thermodynamics import thermodynamics as thermodynamics
    from boltzsim.io.data import read_data as read_data
    from boltzsim.io.export import to_csv as to_csv
    from boltzsim.io.formats import read_model as read_model
    from boltzsim.io.formats import write_model as write_model
    from boltzsim.io.store import load as load
    from boltzsim.io.store import save as save
    from boltzsim.learning.compare import compare as compare
    from boltzsim.learning.compare import fit_matched as fit_matched
    from boltzsim.learning.fit import fit as fit
    from boltzsim.learning.kl_divergence import kl_divergence as kl_divergence
    from boltzsim.learning.log_likelihood import log_likelihood as log_likelihood
    from boltzsim.models import DBN as DBN
    from boltzsim.models import RBM as RBM
    from boltzsim.models import BoltzmannMachine as BoltzmannMachine
    from boltzsim.models import Hopfield as Hopfield
    from boltzsim.models import Ising as Ising
    from boltzsim.optimize.ground_state import ground_state as ground_state
    from boltzsim.optimize.recall import recall as recall
    from boltzsim.plots.plot import plot as plot
    from boltzsim.samplers.ais import ais as ais
    from boltzsim.samplers.gibbs import gibbs as gibbs
    from boltzsim.samplers.parallel_tempering import parallel_tempering as parallel_tempering
    from boltzsim.scans import scan as scan

# Imported on first use, so that the command line starts without numba, xarray or matplotlib.
_EXPORTS = {
    "core.errors": ["InputError", "WithheldWarning"],
    "optimize.ground_state": ["ground_state"],
    "estimates.log_z": ["log_z"],
    "optimize.recall": ["recall"],
    "estimates.sample": ["sample"],
    "estimates.thermodynamics": ["thermodynamics"],
    "io.data": ["read_data"],
    "io.export": ["to_csv"],
    "io.formats": ["read_model", "write_model"],
    "io.store": ["load", "save"],
    "learning.compare": ["compare", "fit_matched"],
    "learning.kl_divergence": ["kl_divergence"],
    "learning.fit": ["fit"],
    "learning.log_likelihood": ["log_likelihood"],
    "models": ["DBN", "RBM", "BoltzmannMachine", "Hopfield", "Ising"],
    "plots.plot": ["plot"],
    "samplers.ais": ["ais"],
    "samplers.gibbs": ["gibbs"],
    "samplers.parallel_tempering": ["parallel_tempering"],
    "scans": ["scan"],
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
