"""The register reference, as Markdown: `python -m ane_golden.reference > docs/registers.md`."""

from collections.abc import Iterable, Iterator

from ane_golden.regmap import h16, host, task
from ane_golden.regmap.modes import Fault
from ane_golden.regmap.schema import Register


def register_reference() -> str:
    parts = [
        "# Registers",
        "Generated from `golden/ane_golden/regmap` by "
        "`python -m ane_golden.reference > docs/registers.md`.\n"
        "Registers have 32 bits, and addresses are in bytes. Bits that are not listed are "
        "ignored, except in\nthe M4's descriptors, which refuse them. **Chosen** marks an encoding "
        "that is this project's own.\n"
        "[Descriptors](descriptors.md) explains how the fields work together, and\n"
        "[Evidence](evidence.md) credits the sources.",
        "## Descriptor header",
        f"The first {task.HEADER_WORDS} words. Addresses are offsets into the descriptor.",
        _table(task.HEADER),
        "## Packet word",
        _table([task.PACKET]),
        "## Task registers",
        "Packets write these. They reset to 0 and keep their values from task to task.",
        _table(task.REGISTERS),
        "## The M4's header",
        f"The first {h16.HEADER_WORDS} words of a task. [The M4](m4.md) explains the format.",
        _table(h16.HEADER),
        "## The M4's packet words",
        _table([h16.PLAIN_PACKET, h16.BAR_PACKET, h16.MASKED_PACKET]),
        "## The M4's task registers",
        "Every task starts from the reset values, which are 0 unless they are given.",
        _table(h16.REGISTERS),
        "## Task manager",
        f"The host reaches these over AXI4-Lite. The event registers are those of line 0; line 1's "
        f"are {host.EVENT_STRIDE:#x} higher.",
        _table(host.MANAGER_REGISTERS),
        "## Queues",
        f"Queue `q` of {host.QUEUES} starts at `{host.QUEUE_BASE:#x} + {host.QUEUE_STRIDE:#x} "
        "* q`.",
        _table(host.QUEUE_REGISTERS),
        "## Fault codes",
        "\n".join(
            ["| Code | Fault |", "|---|---|", *(f"| {f.value} | `{f.name}` |" for f in Fault)]
        ),
    ]
    return "\n\n".join(parts) + "\n"


def _table(registers: Iterable[Register]) -> str:
    heading = ["| Address | Register | Bits | Field | Meaning |", "|---|---|---|---|---|"]
    ordered = sorted(registers, key=lambda register: register.address)
    return "\n".join([*heading, *(row for register in ordered for row in _rows(register))])


def _rows(register: Register) -> Iterator[str]:
    address, name = f"`{register.address:#x}`", register.name
    if register.count > 1:
        address, name = f"`{register.address:#x} + 4i`", f"{name}, {register.count} of them"
    if register.reset:
        name += f", reset `{register.reset:#x}`"
    for field in register.fields:
        bits = f"{field.lsb + field.width - 1}:{field.lsb}" if field.width > 1 else field.lsb
        meaning = field.doc.replace("*", r"\*") + (". **Chosen**" if field.chosen else "")
        yield f"| {address} | {name} | {bits} | `{field.name}` | {meaning} |"
        address = name = ""
    if register.ignored:
        yield f"| {address} | {name} | `{register.ignored:#x}` | | Ignored |"
    elif not register.fields:
        yield f"| {address} | {name} | 31:0 | | Must be 0 |"


if __name__ == "__main__":
    print(register_reference(), end="")
