"""What the host and the bridge say to each other.

A frame is a 32-bit value and a 3-bit kind in five bytes: `0vvvvvvv` four times, lowest bits first,
then `1kkkvvvv`. Only a frame's last byte has its top bit set, so both sides regain step after a
lost byte or an interrupted host, with no timeout and no escapes.
"""

from enum import IntEnum

VERSION = 1
BAUD = 1_000_000
FRAME_BYTES = 5
COUNT_BITS = 16
VERSION_SHIFT = 24


class Command(IntEnum):
    RESET = 0
    """Reset the engine, and answer IDENTITY."""
    CHECK = 1
    """Answer OKAY, or REFUSED if any access since the last check was."""
    REGISTERS = 2
    """Go to this address among the engine's registers."""
    MEMORY = 3
    """Go to this address in memory."""
    WRITE = 4
    """Store this word, and go to the next."""
    READ = 5
    """Answer DATA for this many words, fewer than 2^COUNT_BITS."""


class Reply(IntEnum):
    IDENTITY = 0
    """VERSION << VERSION_SHIFT, plus the bytes of memory."""
    DATA = 1
    OKAY = 2
    """zlib's CRC-32 of every byte, in either direction, since the last reply that was not DATA."""
    REFUSED = 3
    """The same."""
