"""An older name of `ane_cli`."""

from ane_cli import app, main

__all__ = ["app", "main"]
