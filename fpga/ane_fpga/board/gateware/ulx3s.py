"""The ULX3S 85F's pins and clock, round the same Verilog that an export holds."""

from typing import Any

from amaranth.hdl import ClockDomain, Elaboratable, Instance, Module, Signal
from amaranth.lib import cdc, io
from amaranth_boards.ulx3s import ULX3S_85F_Platform

from ane_fpga.board.gateware.system import BoardSystem
from ane_fpga.board.protocol import BAUD, check_clock
from ane_fpga.synthesis.flow import ECP5_FIRST_STEP, count_command, ecp5_steps
from ane_fpga.synthesis.resources import LARGEST
from ane_hdl.config import Config
from ane_hdl.verilog import emit

TOP = "top"
_OSCILLATOR_MHZ = 25
_VCO_MHZ = 600


class Ulx3sTop(Elaboratable):
    """LED 0 shows that the clock runs, LED 1 the interrupt, LED 2 and 3 bytes in and out."""

    def __init__(self, module: str, mhz: int) -> None:
        self.module, self.mhz = module, mhz

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.domains.sync = sync = ClockDomain()
        uart = platform.request("uart", dir="-")
        m.submodules.rx = rx = io.Buffer("i", uart.rx)
        m.submodules.tx = tx = io.Buffer("o", uart.tx)
        m.submodules.oscillator = oscillator = io.Buffer("i", platform.request("clk25", dir="-"))

        locked, irq = Signal(), Signal()
        m.submodules.pll = _pll(oscillator.i, sync.clk, locked, self.mhz)
        m.submodules.reset = cdc.ResetSynchronizer(~locked)
        m.submodules.board = Instance(
            self.module, i_clk=sync.clk, i_rst=sync.rst, i_rx=rx.i, o_tx=tx.o, o_irq=irq
        )
        for index, lit in enumerate((locked, irq, ~rx.i, ~tx.o)):
            led = io.Buffer("o", platform.request("led", index, dir="-"))
            m.submodules[f"led{index}"] = led
            m.d.comb += led.o.eq(lit)
        return m


def _pll(reference: Signal, clock: Signal, locked: Signal, mhz: int) -> Instance:
    """The primary output only feeds back, which leaves the secondary free to divide as it likes."""
    feedback = Signal()
    loop, divisor = _VCO_MHZ // _OSCILLATOR_MHZ, _VCO_MHZ // mhz
    return Instance(
        "EHXPLLL",
        a_ICP_CURRENT="12",
        a_LPF_RESISTOR="8",
        a_MFG_ENABLE_FILTEROPAMP="1",
        a_MFG_GMCREF_SEL="2",
        p_FEEDBK_PATH="CLKOP",
        p_CLKI_DIV=1,
        p_CLKFB_DIV=1,
        p_CLKOP_ENABLE="ENABLED",
        p_CLKOP_DIV=loop,
        p_CLKOP_CPHASE=loop - 1,
        p_CLKOS_ENABLE="ENABLED",
        p_CLKOS_DIV=divisor,
        p_CLKOS_CPHASE=divisor - 1,
        i_RST=0,
        i_STDBY=0,
        i_CLKI=reference,
        i_CLKFB=feedback,
        o_CLKOP=feedback,
        o_CLKOS=clock,
        o_LOCK=locked,
    )


def build_files(config: Config, memory_bytes: int, mhz: int, device: str) -> dict[str, str | bytes]:
    """The platform's files, among them Yosys's `top.ys` and the pin constraints, `top.lpf`."""
    check_clock(mhz)
    modules = emit(BoardSystem(config, memory_bytes, mhz * 10**6 // BAUD))
    return plan(modules, mhz, device)


def plan(modules: dict[str, str], mhz: int, device: str = LARGEST) -> dict[str, str | bytes]:
    platform = ULX3S_85F_Platform()
    for name, text in modules.items():
        platform.add_file(f"{name}.v", text)
    steps = ecp5_steps(TOP, flatten=True, crowded=device == LARGEST, device=device)
    prepared = platform.prepare(
        Ulx3sTop(next(iter(modules)), mhz),
        TOP,
        emit_src=False,
        synth_opts=ECP5_FIRST_STEP,
        script_after_synth="\n".join([*steps, count_command(TOP)]),
    )
    return dict(prepared.files)
