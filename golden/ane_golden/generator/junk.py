"""Rewriting a program so that it means the same but looks nothing like a builder's."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from ane_golden.assembler import moved_ports
from ane_golden.checks import ADDRESS_SPACE
from ane_golden.defaults import EVERY_FEATURE
from ane_golden.descriptor import EXTENDED_SLOT, FIELDS, RESET_WORDS, encode_changes, encode_packet
from ane_golden.generator.data import Random
from ane_golden.m4.encoder import link_tasks
from ane_golden.program import CONSTANT_BAR, Program
from ane_golden.regmap.features import Features
from ane_golden.regmap.modes import (
    BAR_COUNT,
    DMA_ALIGNMENT,
    L2_RING_BYTES,
    LOGICAL_CORES,
    PALETTE_BYTES,
    Format,
    Generation,
    TaskType,
)
from ane_golden.regmap.task import HEADER_WORDS, REGISTERS
from ane_golden.task import Task

_ROLES = ("source1", "source2", "result")
_UNLISTED_ADDRESS = 1 << max(register.address for register in REGISTERS).bit_length()
"""Any multiple of this is a listed address to hardware that decodes too few bits."""
_CHECKED_BY_THE_M4 = ("op_mode", "active_ne", "source2_format")
"""Fields that its decoder or encoder reads in any kind of task."""
_REGISTER_FIELDS = {register.name: [f.name for f in register.fields] for register in REGISTERS}


def _named_bits() -> list[int]:
    masks = list(RESET_WORDS)
    for register, field, slot in FIELDS.values():
        for index in range(slot, slot + register.count):
            masks[index] |= field.mask
    return masks[:EXTENDED_SLOT] + [-1] * (len(masks) - EXTENDED_SLOT)


_NAMED_BITS = _named_bits()


def disguise(program: Program, random: Random, features: Features = EVERY_FEATURE) -> Program:
    """Shuffle the BARs, fill ignored bits with junk, and vary the packets and their places."""
    free = random.permutation(range(CONSTANT_BAR + 1, BAR_COUNT)).tolist()
    bars = dict(zip(program.buffers, free, strict=False))
    m4 = program.generation == Generation.M4
    tasks = []
    for task in program.tasks():
        task = task.with_bars(bars)
        if random.random() < 0.7:
            task = _with_m4_junk(task, random) if m4 else _with_junk(task, random, features)
        tasks.append(task)

    descriptors, first_bytes = (link_tasks if m4 else _scatter)(tasks, random)
    return replace(
        program,
        descriptors=descriptors,
        first_bytes=first_bytes,
        buffers={bars[bar]: size for bar, size in program.buffers.items()},
        inputs=moved_ports(program.inputs, bars),
        outputs=moved_ports(program.outputs, bars),
    )


def _ignored_fields(task: Task) -> Iterator[str]:
    yield from ("network_id", "end_of_network", "task_id", "long_header")
    tensors = task.tensors()
    for role in _ROLES:
        for name in (f"dma_{role}", f"l2_{role}"):
            lengths = tensors[name].steps if name in tensors else (1, 1, 1)
            axes = zip(("group", "channel", "row"), lengths, strict=True)
            yield from (f"{name}_{axis}_stride" for axis, length in axes if length == 1)
            if name not in tensors:
                yield f"{name}_base"
        if f"dma_{role}" not in tensors:
            yield from (f"{role}_bar", f"{role}_bar_enable")
        if getattr(task, f"{role}_format") == Format.FP16:
            yield f"{role}_zero_point"
    if "dma_source1" not in tensors and "dma_source2" not in tensors:
        yield "source_interleave"
    if "dma_result" not in tensors:
        yield "result_interleave"
    if all(tensor.end <= L2_RING_BYTES for tensor in tensors.values() if tensor.in_l2):
        yield "flat_l2"
    if not task.has_source2:
        yield from (n for n in FIELDS if n.startswith("source2") and FIELDS[n][2] < EXTENDED_SLOT)
    if task.task_type == TaskType.OFFSET_GAIN:
        yield from ("source2_broadcast_w", "source2_broadcast_h")
    if not task.reads_blocks:
        yield from ("kernel_bar", "kernel_bar_enable", "palette")
    if not task.stores_weights:
        yield from ("kernel_format", "sparse", "mask_only", "nominal_taps")
    if not task.stores_weights or not task.sparse:
        yield "small_source"
    if not task.stores_weights or not task.palette or task.mask_only:
        yield "index_width"
    if not task.reduces:
        yield from ("final_function", "final_scale", "epsilon", *["reduction"] * (not task.pools))
    if task.on_cores:
        yield from (
            "planar_transposed",
            "pre_scale",
            *_REGISTER_FIELDS["PlanarCfg"],
            *_REGISTER_FIELDS["BiasScale"],
        )
        if not task.unicast:
            yield "unicast_channels"
        if task.channel_scales:
            yield "post_scale"
    else:
        yield from ("cores_transposed", "active_ne", "unicast", "unicast_channels", "ocg_size")
        for register in ("Cin", "MACCfg", "AccBias", "PostScale"):
            yield from _REGISTER_FIELDS[register]
        if not task.pools:
            yield from ("padding_mode", *_REGISTER_FIELDS["InDim"], *_REGISTER_FIELDS["ConvCfg"])


def _random_fields(names: Iterable[str], random: Random) -> dict[str, int]:
    return {name: int(random.integers(1 << FIELDS[name][1].width)) for name in names}


def _with_m4_junk(task: Task, random: Random) -> Task:
    """The encoder fills the bits that are always ignored; these are ignored in this task."""
    names = [name for name in _ignored_fields(task) if name not in _CHECKED_BY_THE_M4]
    names += ["pixel_offset"] * ("result" not in task.dma_roles)
    names += ["table_base", "table_bar", "table_bar_enable"] * (not task.shares_table)
    names += ["kernel_group_stride", "kernel_chunk_stride"] * (not task.strided_kernel)
    names += ["planar_bias32", "planar_scale32"] if task.on_cores else ["product", "strided_kernel"]
    names += ["epsilon32"] * (not task.reduces)
    names += [f"{role}_fp32" for role in _ROLES if role not in task.dma_roles]
    moved = DMA_ALIGNMENT * int(random.integers(ADDRESS_SPACE // DMA_ALIGNMENT))
    bases = [(base - moved) % ADDRESS_SPACE for base in task.per_core("coeff_base")]
    return task.replace(**_random_fields(names, random), kernel_base=moved, coeff_base=bases)


def _with_junk(task: Task, random: Random, features: Features) -> Task:
    junk = _random_fields(_ignored_fields(task), random)
    if "result" in task.dma_roles:
        junk["result_mode"] = int(random.integers(1, 3))
    # Two changes of meaning: source 2 is read but not used, and so are taps outside the kernel.
    if task.has_source2 and random.random() < 0.05:
        junk["second_operand"] = 0
    if random.random() < 0.15:
        junk["nominal_taps"] = 1
    task = task.replace(**junk)

    used = sum(task.per_core("coeff_enable")) if task.reads_coefficients else 0
    bases, sizes = (task.per_core(name)[:used] for name in ("coeff_base", "coeff_size"))
    may_skip_palette = features.compressed_weights and task.kernel_mode
    if may_skip_palette and min(bases, default=0) >= PALETTE_BYTES:
        task = task.replace(palette=1)
        bases, sizes = [b - PALETTE_BYTES for b in bases], [s + PALETTE_BYTES for s in sizes]
    enables, *spare = random.integers(1 << 32, size=(3, LOGICAL_CORES - used)).tolist()
    task = task.replace(
        coeff_enable=[1] * used + [word & 1 for word in enables],
        coeff_base=bases + spare[0],
        coeff_size=sizes + spare[1],
    )
    noise = random.integers(1 << 32, size=len(task.words)).tolist()
    words = zip(task.words, noise, _NAMED_BITS, strict=True)
    return Task(tuple(word | bits & ~named for word, bits, named in words))


def _scatter(tasks: list[Task], random: Random) -> tuple[bytes, int]:
    """Later descriptors go in any order, at any word, and some hold only what changes."""
    bodies: list[bytes] = []
    state, blocks_known = None, False
    for task in tasks:
        # The first task writes everything, since the registers may hold another program's values.
        complete = state is None or (task.reads_coefficients and not blocks_known)
        data = task.encode()
        if state is not None and not complete and random.random() < 0.5:
            data = encode_changes(task.words, state.words)
        if random.random() < 0.3:
            values = random.integers(1 << 32, size=random.choice([1, 5, 64])).tolist()
            data += encode_packet(_UNLISTED_ADDRESS << int(random.integers(8)), values)
        blocks_known = task.reads_coefficients
        state = Task.decode(data, state)
        bodies.append(data)

    offsets, end = {}, 0
    for index in [0, *random.permutation(range(1, len(tasks))).tolist()]:
        offsets[index] = end
        end += len(bodies[index]) + 4 * int(random.integers(20))
    chain = bytearray(random.bytes(end))
    for index, (task, body) in enumerate(zip(tasks, bodies, strict=True)):
        if index + 1 < len(tasks):
            words = len(bodies[index + 1]) // 4
            task = task.replace(next_offset=offsets[index + 1], next_words=words - 1)
        header = task.encode()[: 4 * HEADER_WORDS]
        chain[offsets[index] : offsets[index] + len(body)] = header + body[len(header) :]
    return bytes(chain), len(bodies[0])
