"""Faults written to be hard to notice: each is right on almost every input."""

from ane_cosim.signoff.mutants import Mutant, in_operand, operand, operator, plus, stuck_at
from ane_hdl.verilog.nodes import Node, Nodes


def _just_under(nodes: Nodes, node: Node) -> Node:
    """Before rounding, this changes only exact ties."""
    nonzero = nodes.cat([nodes.any(node), nodes.const(0, node.width - 1)])
    return nodes.binary("-", node, nonzero)


def _last_segment_repeats(nodes: Nodes, node: Node) -> Node:
    return nodes.mux(nodes.all(node), nodes.const(-2, node.width), node)


def _low_half(nodes: Nodes, node: Node) -> Node:
    return nodes.binary("&", node, nodes.const(2 ** (node.width - 1) - 1, node.width))


_TIES_DOWN = in_operand(0, _just_under)
_ROUNDING = r"kept_s\d+: \{.*\} >> \w+"
_ACCUMULATOR = r"ane_accumulator\d*"

SUBTLE_MUTANTS = {
    name: Mutant(name, module, site, change)
    for name, module, site, change in [
        ("a product's ties go toward zero", "ane_lane", r"kept: \{.*\} >> \S+", _TIES_DOWN),
        ("the readout's ties go toward zero", "ane_(readout|rounder)", _ROUNDING, _TIES_DOWN),
        ("a table's ties go toward zero", "ane_interpolator", _ROUNDING, _TIES_DOWN),
        ("the planar engine's ties go toward zero", "ane_planar_unit", _ROUNDING, _TIES_DOWN),
        ("the drop threshold is one high", "ane_lane", r"kept: \w+ < 14", in_operand(1, plus(1))),
        ("the drop threshold is one low", "ane_lane", r"kept: \w+ < 14", in_operand(1, plus(-1))),
        ("saturation does not stick", _ACCUMULATOR, r"stuck: \w+ & ~first", stuck_at(0)),
        ("saturation takes the last term's sign", _ACCUMULATOR, r".*: stuck \? .*", operand(2)),
        ("a huge product wraps", "ane_lane", r"term__overflow: \(\w+ > 43\) & .*", stuck_at(0)),
        (
            "the readout can give -0",
            "ane_readout",
            r"half_s\d: negative_s\d & .*",
            operand(0),
        ),
        (
            "infinity times a zero scale is infinity",
            "ane_readout",
            r"infinite_s1: sum__saturated & .*",
            operand(0),
        ),
        (
            "a NaN operand does not gain its top bit",
            "ane_.*",
            r".*: &\w+\[14:10\] & \|\w+\[9:0\]",
            stuck_at(0),
        ),
        (
            "the table index is one off",
            "ane_interpolator",
            r"base_word_s\d: 4 \+ position.*",
            plus(1),
        ),
        (
            "the table index is one off in the last segment",
            "ane_interpolator",
            r"base_word_s\d: position_\w+\[4:0\]",
            _last_segment_repeats,
        ),
        (
            "the low clamp misses its own value",
            "ane_interpolator",
            "below_s1: .* <= .*",
            operator("<"),
        ),
        (
            "the high clamp misses its own value",
            "ane_interpolator",
            "above_s1: .* >= .*",
            operator(">"),
        ),
        ("the kernel's BAR is ignored", "ane_planner", r".*: bars__kernel", stuck_at(0)),
        ("source 2's BAR is ignored", "ane_planner", r".*: bars__source2", stuck_at(0)),
        ("the result's BAR loses its top bit", "ane_planner", r".*: bars__result", _low_half),
        (
            "L2's range check is one byte loose",
            "ane_checker",
            r"past_l2: \w+ >= \d+",
            operator(">"),
        ),
        (
            "equal priorities favour the higher queue",
            "ane_queue_arbiter",
            r".*: \w+priority < \w+priority",
            operator("<="),
        ),
        (
            "results do not wait for their tables",
            "ane_kernel_dma",
            r"tables_loaded: tables_requested & .*",
            operator("|"),
        ),
        (
            "a write burst can cross 4 KiB",
            "ane_write_port",
            r"continues: \|following\[11:0\]",
            stuck_at(1),
        ),
        (
            "a read burst can cross 4 KiB",
            "ane_read_port",
            r"(beats|finished): request__address\[\d+:\d\]",
            stuck_at(0),
        ),
    ]
}
