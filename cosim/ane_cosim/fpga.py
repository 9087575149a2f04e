"""An older name of `ane_fpga`."""

from ane_fpga import *  # noqa: F403
from ane_fpga import __all__ as __all__
