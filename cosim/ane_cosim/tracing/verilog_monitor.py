"""Adds to the engine's Verilog the code that writes its probes as VCD. It drives nothing.

The engine stamps each cycle at the falling edge, and everything is sampled at the rising edge that
follows. Nothing can reach into a block that Verilator compiles apart, so a MAC array samples its
own lanes, and gains one input that says what to write.
"""

from collections.abc import Callable, Iterable
from dataclasses import asdict, fields
from typing import Any

from ane_cosim.tracing import probes
from ane_cosim.tracing.hierarchy import SignalPaths
from ane_cosim.tracing.plan import (
    BODY_FILE,
    ENGINE_LETTER,
    FIRST_CORE_LETTER,
    Plan,
    array_probes,
    code,
)
from ane_cosim.tracing.probe import Counting, Probe
from ane_golden import InputError, ToolError
from ane_hdl.config import Config
from ane_waveforms.header import CLOCK_CODE, CYCLE_NS

_ORDERS = {"on": 1, "fresh": 1, "all_lanes": 1, "lane": 8, "letter": 8, "file": 32}
_ORDERS_RANGE = f"[{sum(_ORDERS.values()) - 1}:0]"


def plusargs(plan: Plan) -> list[str]:
    return [f"+trace_{name}={value:x}" for name, value in asdict(plan).items()]


def instrument(modules: dict[str, str], config: Config, hierarchy: SignalPaths) -> dict[str, str]:
    engine, core, array = probes.ENGINE_MODULE, probes.CORE_MODULE, probes.ARRAY_MODULE
    for name in (engine, core, array):
        if name not in modules:
            raise InputError(f"the probes are added to {name}, so a trace cannot have your own")
    instance = f"  {array} {probes.ARRAY_INSTANCE} ("
    connected = f"  reg {_ORDERS_RANGE} trace_orders = 0;\n{instance}.trace_orders(trace_orders),"
    header = f"module {array} ("
    ported = _edit(modules[array], header, f"{header}input wire {_ORDERS_RANGE} trace_orders,")
    in_engine, in_array = _engine_monitor(config, hierarchy), _array_monitor(config, hierarchy)
    return modules | {
        engine: _edit(modules[engine], "\nendmodule", f"\n{in_engine}\nendmodule"),
        core: _edit(modules[core], instance, connected),
        array: _edit(ported, "\nendmodule", f"\n{in_array}\nendmodule"),
    }


def _edit(text: str, old: str, new: str) -> str:
    if text.count(old) != 1:
        raise ToolError(f"cannot add probes: the Verilog does not have {old.strip()!r} once")
    return text.replace(old, new)


def _binary(symbol: str, *, swapped: bool = False) -> Callable[[Any, Any], Any]:
    return lambda a, b: _Expression(f"({b} {symbol} {a})" if swapped else f"({a} {symbol} {b})")


class _Expression:
    """Passed through a probe's `combine`, this spells it in Verilog."""

    def __init__(self, text: str) -> None:
        self.text = text

    def __str__(self) -> str:
        return self.text

    __add__, __sub__, __mul__, __and__, __or__ = map(_binary, "+-*&|")
    __lshift__, __rshift__, __lt__, __gt__, __ge__ = map(_binary, ("<<", ">>", "<", ">", ">="))
    __eq__, __ne__ = _binary("=="), _binary("!=")
    __radd__, __rsub__, __rmul__ = (_binary(symbol, swapped=True) for symbol in "+-*")


def _combined(probe: Probe) -> str:
    return str(probe.combine(*map(_Expression, probe.sources)))


def _history(probe: Probe) -> tuple[str, int]:
    """The shift register of a delayed probe, and its bits for each cycle."""
    return "trace_history_" + probe.name.replace(".", "_"), 1 if probe.counting else probe.width


def _expression(probe: Probe) -> str:
    name, bits = _history(probe)
    return f"{name}[{bits * probe.delay - 1} -: {bits}]" if probe.delay else _combined(probe)


def _counter(probe: Probe) -> str:
    return "trace_count_" + probe.name.replace(".", "_")


def _registers(every: Iterable[Probe]) -> str:
    widths = [probe.width for probe in every]
    lines = [f"  reg [{width - 1}:0] trace_now{width};" for width in sorted(set(widths))]
    lines += [f"  reg [{width - 1}:0] trace_was{at};" for at, width in enumerate(widths)]
    return "\n".join(lines)


def _sample(index: int, probe: Probe, letter: str, *arguments: str) -> str:
    now, was = f"trace_now{probe.width}", f"trace_was{index}"
    pattern = ("b%b " if probe.width > 1 else "%b") + letter + code(index)
    values = ", ".join([now, *arguments])
    return (
        f"      {now} = {_counter(probe) if probe.counting else _expression(probe)};\n"
        f"      if (trace_fresh || {now} !== {was}) begin\n"
        f"        {was} = {now};\n"
        f'        $fwrite(trace_file, "{pattern}\\n", {values});\n'
        "      end\n"
    )


def _for_lane(probe: Probe) -> str:
    return "1" if probe.lane is None else f"(trace_all_lanes || trace_lane == {probe.lane})"


def _blocks(samples: dict[str, str]) -> str:
    return "".join(f"    if ({wanted}) begin\n{text}    end\n" for wanted, text in samples.items())


def _engine_monitor(config: Config, hierarchy: SignalPaths) -> str:
    every = probes.engine_probes(config)
    present = {
        index: probe
        for index, probe in enumerate(every)
        if hierarchy.has(probes.ENGINE_MODULE, *probe.sources)
    }
    samples: dict[str, str] = {}
    for index, probe in present.items():
        wanted = f"trace_detail[0] && {_for_lane(probe)}" if probe.detail else "1"
        samples[wanted] = samples.get(wanted, "") + _sample(index, probe, ENGINE_LETTER)
    settings = [f"trace_{field.name}" for field in fields(Plan)]
    reads = "".join(f'    if (!$value$plusargs("{s}=%h", {s})) $finish;\n' for s in settings)

    counters = counts = orders = ""
    for probe in (probe for probe in present.values() if probe.counting):
        name = _counter(probe)
        kept = _expression(probes.RUNNING) if probe.counting is Counting.WHILE_RUNNING else "1"
        counters += f"  reg [{probe.width - 1}:0] {name} = 0;\n"
        counts += f"    {name} <= {kept} ? {name} + {_expression(probe)} : 0;\n"
    for probe in (probe for probe in present.values() if probe.delay):
        name, bits = _history(probe)
        shifted = f"{name} << {bits} | {_combined(probe)}"
        counters += f"  reg [{bits * probe.delay - 1}:0] {name} = 0;\n"
        counts += f"    {name} <= {_expression(probes.RUNNING)} ? {shifted} : 0;\n"
    for core in range(config.cores):
        orders += (
            f"    {probes.core_path(core)}.trace_orders <= {{trace_on & trace_cores[{core}], "
            f"trace_fresh, trace_all_lanes[0], trace_lane[7:0], 8'd{FIRST_CORE_LETTER + core}, "
            "trace_file};\n"
        )
    task = f"{_expression(probes.IN_TASK)} && {_counter(probes.TASK_NUMBER)} == trace_task"
    return f"""
  reg [63:0] {", ".join(settings)};
  reg [63:0] trace_cycle = 0;
  reg [31:0] trace_file = 0;
  reg trace_on = 0, trace_fresh = 0;
{counters}{_registers(every)}

  initial begin
{reads}    trace_file = $fopen("{BODY_FILE}", "w");
  end

  always @(negedge clk) if (trace_cycle != 0) begin
    if (trace_on)
      $fwrite(trace_file, "#%0d\\n0{CLOCK_CODE}\\n", trace_cycle * {CYCLE_NS} - {CYCLE_NS // 2});
    trace_fresh = !trace_on;
    trace_on = trace_first <= trace_cycle && trace_cycle <= trace_last
        && (trace_all_tasks[0] || {task});
    if (trace_on)
      trace_on = $ftell(trace_file) < trace_limit;
    if (trace_on)
      $fwrite(trace_file, "#%0d\\n1{CLOCK_CODE}\\n", trace_cycle * {CYCLE_NS});
    else if (!trace_fresh)
      $fflush(trace_file);
{orders}  end

  always @(posedge clk) begin
    trace_cycle <= trace_cycle + 1;
{counts}    if (trace_on) begin
{_blocks(samples)}    end
  end"""


def _array_monitor(config: Config, hierarchy: SignalPaths) -> str:
    every = list(array_probes(config))
    samples: dict[str, str] = {}
    for index, probe in enumerate(every):
        if not hierarchy.has(probes.ARRAY_MODULE, *probe.sources):
            continue
        wanted = "trace_all_lanes" if probe.detail else _for_lane(probe)
        samples[wanted] = samples.get(wanted, "") + _sample(index, probe, "%c", "trace_letter")
    wires = "".join(f"  wire [{width - 1}:0] trace_{name};\n" for name, width in _ORDERS.items())
    return f"""
{wires}  assign {{{", ".join(f"trace_{name}" for name in _ORDERS)}}} = trace_orders;
{_registers(every)}

  always @(posedge clk) if (trace_on) begin
{_blocks(samples)}  end"""
