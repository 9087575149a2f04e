"""An older name of `ane_cli.terminal`."""

from ane_cli.terminal import TerminalProgress, show_progress

__all__ = ["TerminalProgress", "show_progress"]
