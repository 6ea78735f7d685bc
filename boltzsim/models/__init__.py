"""Parameters, energies and lattices. Nothing here samples, and no model holds a temperature."""

from boltzsim.models.base import Model
from boltzsim.models.dbn import DBN
from boltzsim.models.hopfield import Hopfield
from boltzsim.models.pairwise import BoltzmannMachine, EnergyModel, Ising, require_energy_model
from boltzsim.models.rbm import RBM

__all__ = ["DBN", "RBM", "BoltzmannMachine", "EnergyModel", "Hopfield", "Ising", "Model", "require_energy_model"]
