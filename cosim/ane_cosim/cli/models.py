"""An older name of `ane_cli.models`."""

from ane_cli.models import print_placement

__all__ = ["print_placement"]
