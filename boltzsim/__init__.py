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
    from boltzsim.io.load import load as load
    from boltzsim.io.read_data import read_data as read_data
    from boltzsim.io.read_model import read_model as read_model
    from boltzsim.io.save import save as save
    from boltzsim.io.to_csv import to_csv as to_csv
    from boltzsim.io.write_model import write_model as write_model
    from boltzsim.learning.compare import compare as compare
    from boltzsim.learning.fit import fit as fit
    from boltzsim.learning.fit_matched import fit_matched as fit_matched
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
    from boltzsim.scans.scan import scan as scan

# Imported on first use, so that the command line starts without numba, xarray or matplotlib.
_CLASSES = {
    "core.errors": ["InputError", "WithheldWarning"],
    "models": ["DBN", "RBM", "BoltzmannMachine", "Hopfield", "Ising"],
}
_CALLS = {
    "estimates": ["log_z", "sample", "thermodynamics"],
    "io": ["load", "read_data", "read_model", "save", "to_csv", "write_model"],
    "learning": ["compare", "fit", "fit_matched", "kl_divergence", "log_likelihood"],
    "optimize": ["ground_state", "recall"],
    "plots": ["plot"],
    "samplers": ["ais", "gibbs", "parallel_tempering"],
    "scans": ["scan"],
}
_MODULE_OF = {name: module for module, names in _CLASSES.items() for name in names}
_MODULE_OF |= {name: f"{folder}.{name}" for folder, names in _CALLS.items() for name in names}
__all__ = sorted(_MODULE_OF)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'boltzsim' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"boltzsim.{_MODULE_OF[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
