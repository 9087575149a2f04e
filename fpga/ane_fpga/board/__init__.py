"""The engine on a board: its gateware, its bitstream, and the host's end of the serial link."""
