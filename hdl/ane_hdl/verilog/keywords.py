"""Words that Verilog or SystemVerilog reserve, and that a signal might be called."""

import re

_WORDS = """
alias always and assert assign assume automatic before begin bind bins bit break buf byte case
casex casez cell chandle checker class clocking config const constraint context continue cover
cross default defparam design disable dist do edge else end enum event eventually expect export
extends extern final first_match for force foreach forever fork function generate genvar global if
iff implements implies import include initial inout input inside instance int integer interconnect
interface intersect join large let liblist library local localparam logic longint macromodule
mailbox matches medium modport module nand negedge nettype new nexttime nor not null or output
package packed parameter posedge primitive priority process program property protected pure rand
real realtime ref reg release repeat restrict return scalared semaphore sequence shortint shortreal
signed small soft solve specify static string strong struct super table tagged task this throughout
time tran tri type typedef union unique unsigned until untyped use var vectored virtual void wait
wand weak while wildcard wire with within wor xnor xor
"""
_RESERVED = frozenset(_WORDS.split())


def legal_name(wanted: str) -> str:
    name = re.sub(r"\W+", "_", wanted, flags=re.ASCII).strip("_") or "net"
    return f"{name}_" if name in _RESERVED else f"_{name}" if name[0].isdigit() else name


def require_identifier(name: str) -> None:
    """For a name that others rely on, and that therefore cannot be mended."""
    if name in _RESERVED or not re.fullmatch(r"[A-Za-z_][\w$]*", name, flags=re.ASCII):
        raise NotImplementedError(f"{name!r} cannot be a name in Verilog")
