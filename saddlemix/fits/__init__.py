"""Real fits: sample the mixture at a finite size, and minimise the same risk with established solvers."""

from saddlemix.fits.run import simulate
from saddlemix.fits.simulation import Simulation

__all__ = ["Simulation", "simulate"]
