"""The engine on a board: its gateware, and the host's end of the serial link."""
