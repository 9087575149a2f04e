"""Sizes past which the golden model refuses at once, so that a damaged file cannot exhaust it."""

from ane_golden.errors import LimitError

M1_L2_BYTES = 2 << 20

MAX_FILE_BYTES = 1 << 30
MAX_IMAGE_BYTES = 2 << 30
"""All of a program's buffers together."""
MAX_EXTENSION_BYTES = 16 << 20
"""The names and metadata in a program file, uncompressed."""
MAX_TASKS = 0xFFFF
MAX_CHAIN_BYTES = 40 << 20
"""All descriptors in a chain: room for the most tasks, at Apple's size."""
MAX_AXES = 32
MAX_ELEMENTS = 1 << 28
"""In one tensor, or in one task's kernel."""
MAX_BLOCKS = 1 << 20
"""In one strided kernel, where each chunk is a block."""
MAX_TASK_OPERATIONS = 1 << 38


def check_limit(what: str, size: int, limit: int) -> None:
    if size > limit:
        raise LimitError(f"{what}: {size:,} is past the limit of {limit:,}")
