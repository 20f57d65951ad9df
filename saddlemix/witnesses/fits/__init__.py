"""Real fits: sample the mixture at a finite size, and minimise the same risk with established solvers."""

from saddlemix.witnesses.fits.run import simulate
from saddlemix.witnesses.fits.simulation import Simulation

__all__ = ["Simulation", "simulate"]
