"""Applies an M4 descriptor's packets to the M4's registers, and presents those as the one task."""

from typing import Any

from amaranth.hdl import Array, Cat, Module, Mux, Signal, Value
from amaranth.lib.wiring import Out

from ane_golden.regmap import h16
from ane_golden.regmap.modes import (
    BAR_COUNT,
    LOGICAL_CORES,
    Format,
    OpMode,
    ResultMode,
    SourceMode,
    TaskType,
)
from ane_golden.regmap.schema import Register
from ane_hdl.control.task_registers import (
    DECODER_PORTS,
    TaskFields,
    decode_write,
    field_of,
    shape_of,
    unlisted,
)
from ane_hdl.lib.block import Block
from ane_hdl.lib.pipeline import wire
from ane_hdl.lib.rounding import bit_length

IDENTITY, _, _CONTROL = h16.HEADER
_ROLES = ("source1", "source2", "result")


def _unlisted_bits(word: Value, register: Register) -> Value:
    return (word & (0xFFFF_FFFF ^ register.listed)).any()


class M4Decoder(Block):
    """Decodes one task after each reset. Latency: a register is written two cycles after its word.

    words: the task's length, from its first word
    malformed: the header or a packet runs past the end
    unimplemented: the task has a register, a bit or a value that the map does not list
    """

    module_name = "m4_decoder"

    def __init__(self) -> None:
        words = Out(IDENTITY["words"].width)
        super().__init__({**DECODER_PORTS, "words": words, "unimplemented": Out(1)})

    def build(self, m: Module) -> None:
        self._held: dict[str, Any] = {}
        for register in (*h16.HEADER, *h16.REGISTERS):
            for field in register.fields:
                copies = [
                    Signal(
                        shape_of(field), name=f"m4_{field.name}", init=field.extract(register.reset)
                    )
                    for _ in range(register.count)
                ]
                self._held[field.name] = copies if register.count > 1 else copies[0]
        for name in h16.BAR_OF_ADDRESS.values():
            self._held[name] = Signal(range(BAR_COUNT), name=f"m4_{name}")
            self._held[f"{name}_enable"] = Signal(name=f"m4_{name}_enable")

        stray = Signal()  # something unlisted has been written
        self._store(m, stray, *self._parse(m, stray))
        too_large = self._present(m)
        m.d.comb += [
            self.words.eq(self._held["words"]),
            self.unimplemented.eq(stray | too_large | self._refusals()),
        ]

    def _parse(self, m: Module, stray: Signal) -> tuple[Value, Value]:
        """Makes `write` from the words. Returns whether its packet names a BAR, and which."""
        word, write = self.word, self.write
        header_word = Signal(range(h16.HEADER_WORDS + 2))
        header_words = Signal.like(header_word, init=h16.HEADER_WORDS)
        values_left = Signal(7)
        target = Signal(h16.PLAIN_PACKET["address"].width + 1)
        mask = Signal(h16.MASKED_PACKET["mask"].width)  # the registers after `target`
        relative = Signal()
        bar = Signal(range(BAR_COUNT))

        m.d.sync += [write.header.eq(0), write.register.eq(0), write.value.eq(word)]
        with m.If(self.valid & ~self.malformed):
            with m.If(header_word != header_words):
                m.d.sync += [write.header.eq(1), write.address.eq(4 * header_word)]
                m.d.sync += header_word.eq(header_word + 1)
                with m.If(header_word == 0):
                    too_short = field_of(word, IDENTITY["words"]) < h16.HEADER_WORDS
                    m.d.sync += self.malformed.eq(too_short)
                with m.If(
                    (4 * header_word == _CONTROL.address) & field_of(word, _CONTROL["tenth_word"])
                ):
                    m.d.sync += header_words.eq(h16.HEADER_WORDS + 1)
                    m.d.sync += self.malformed.eq(self.words_left == 1)
            with m.Elif(values_left != 0):
                gap = wire(m, "gap", Mux(mask.any(), bit_length((mask & -mask)[: len(mask)]), 1))
                m.d.sync += [write.register.eq(1), write.address.eq(4 * target)]
                m.d.sync += [target.eq(target + gap), mask.eq(mask >> gap)]
                m.d.sync += values_left.eq(values_left - 1)
            with m.Else():
                masked = field_of(word, h16.MASKED_PACKET["masked"])
                names_bar = ~masked & field_of(word, h16.BAR_PACKET["relative"])
                others, number = (
                    field_of(word, h16.MASKED_PACKET["mask"]),
                    field_of(word, h16.BAR_PACKET["bar"]),
                )
                values = Mux(masked, sum(others), field_of(word, h16.PLAIN_PACKET["count"])) + 1
                m.d.sync += [
                    target.eq(field_of(word, h16.PLAIN_PACKET["address"])),
                    mask.eq(Mux(masked, others, 0)),
                    values_left.eq(values),
                    relative.eq(names_bar),
                    bar.eq(number),
                    self.malformed.eq(values >= self.words_left),
                ]
                bad_bar = _unlisted_bits(word, h16.BAR_PACKET) | (number >= BAR_COUNT)
                with m.If(
                    ~masked & Mux(names_bar, bad_bar, _unlisted_bits(word, h16.PLAIN_PACKET))
                ):
                    m.d.sync += stray.eq(1)
        return relative, bar

    def _store(self, m: Module, stray: Signal, relative: Value, bar: Value) -> None:
        write, held = self.write, self._held

        def refuse(condition: Value) -> None:
            with m.If(condition):
                m.d.sync += stray.eq(1)

        with m.If(write.header):
            for register, _ in decode_write(m, h16.HEADER, write, held.__getitem__):
                refuse(_unlisted_bits(write.value, register))
        with m.If(write.register):
            hits = Cat(write.address == at for r in h16.REGISTERS for at in r.addresses)
            refuse(wire(m, "hits", hits) == 0)
            for register, address in decode_write(m, h16.REGISTERS, write, held.__getitem__):
                misplaced_bar = relative & (address not in h16.BAR_PACKET_TARGETS)
                refuse(_unlisted_bits(write.value, register) | misplaced_bar)
                for field in register.fields:
                    if name := h16.BAR_OF_ADDRESS.get(field.name):
                        m.d.sync += held[name].eq(Mux(relative, bar, 0))
                        m.d.sync += held[f"{name}_enable"].eq(relative)

    def _copies_log2(self) -> Value:
        return self._held["fat_tile"] + self._held["stack"]

    def _present(self, m: Module) -> Value:
        """Drives `task`. Returns whether a value is too large for it."""
        held, function = self._held, self._held["planar_function"]
        wide_copy = (held["op_mode"] == OpMode.COPY) & (
            held["unicast_channels"] == 1 << held["ocg_size"]
        )
        derived = {
            **h16.CONSTANTS,
            **{f"{role}_fp32": held[f"{role}_type"] == h16.MemoryType.FP32 for role in _ROLES},
            "unicast_channels": Mux(wide_copy, 1, held["unicast_channels"]),
            "ocg_size": Mux(wide_copy, 0, held["ocg_size"]),
            "planar_abs": function == h16.PlanarFunction.ABS,
            "not_zero": function == h16.PlanarFunction.NOT_ZERO,
            "table_bar_enable": held["table_bar_enable"] & held["table_enable"],
        }
        excess = []
        for name in TaskFields.members:
            port = getattr(self.task, name)
            if name in h16.PER_CORE:
                for core in range(LOGICAL_CORES):
                    slots = [core << log2 for log2 in range(LOGICAL_CORES.bit_length())]
                    values = (
                        held[h16.PER_CORE[name]][s] if s < LOGICAL_CORES else 0 for s in slots
                    )
                    m.d.comb += port[core].eq(Array(values)[self._copies_log2()])
            else:
                m.d.comb += port.eq(derived.get(name, held.get(name, 0)))
                if name in held:
                    excess.append(held[name][len(port) :])
        return Cat(excess).any()

    def _refusals(self) -> Value:
        """What the M4's format does not have, or has in a way that is not known."""
        held, t = self._held, self.task
        is_relu = Cat(held[name] == value for name, value in h16.RELU_SETTINGS.items()).all()
        untouched = Cat(held[name] == held[name].init for name in h16.RELU_SETTINGS).all()
        two_sources = t.task_type.matches(
            TaskType.BINARY, TaskType.OFFSET_GAIN, TaskType.REDUCE_BINARY
        )
        bad_types, bytes_in = [], []
        for role in _ROLES:
            used = two_sources if role == "source2" else 1
            form, kind = held[f"{role}_format"], held[f"{role}_type"]
            known = Cat((kind == k) & (form == f) for k, f in h16.FORMAT_IN_DATAPATH.items()).any()
            if role == "source2":
                known &= t.source2_interleave != 0
            by_dma = held[f"{role}_mode"].matches(SourceMode.DMA_AND_KEEP, SourceMode.DMA)
            bad_types.append(used & by_dma & ~known)
            bytes_in.append(used & (form != Format.FP16))
        byte_tensor = Cat(bytes_in).any()
        byte_weights = ~t.kernel_mode & (t.kernel_format != Format.FP16)
        on_cores = Cat(
            self._copies_log2() + t.active_ne >= LOGICAL_CORES.bit_length(),
            byte_weights & t.sparse,
            (byte_tensor | byte_weights) & t.bias_mode,
        )
        return Cat(
            unlisted(held["planar_function"], h16.PlanarFunction),
            ~is_relu & (t.planar_relu | ~untouched),
            t.result_mode == ResultMode.DMA_BUFFERED,
            *bad_types,
            Mux(
                t.task_type == TaskType.CORES,
                on_cores.any(),
                byte_tensor & (t.task_type != TaskType.UNARY),
            ),
        ).any()
