"""Running and profiling what the compiler makes."""

from ane_cosim.models.profiling import Layer, Profile, profile
from ane_cosim.models.running import OverflowWarning, run_model

__all__ = ["Layer", "OverflowWarning", "Profile", "profile", "run_model"]
