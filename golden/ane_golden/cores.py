"""Task type 0: convolutions, maxima and copies on the cores."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ane_golden import mac
from ane_golden.coefficients import Coefficients, channel_map, kernel_taps
from ane_golden.fp16 import Array, Bits, Values, extended, operand, relu, round_fp16
from ane_golden.regmap.modes import FP16_LOWEST, Nonlinear, OpMode
from ane_golden.task import Task

_TILE_ELEMENTS = 1 << 19
"""Activations gathered at once, which keeps memory linear in the tensors' sizes."""
_TILE_PIXELS = 1024


@dataclass(frozen=True)
class Term:
    """One step of one output's sum.

    `origin` is "bias", "acc_bias" or "product". A product has the `position` of its weight: input
    channel, kernel row, kernel column. `aligned` and `total` are in the accumulator's units, and
    `total` is infinite once it has saturated.
    """

    origin: str
    position: tuple[int, int, int] | None
    activation: float
    weight: float
    aligned: int
    total: float


class CoreTask:
    """A type-0 task with its data. `source` holds operand values, in the task's `in_shape`.

    Outputs that read the same inputs make a batch: a group, or one channel of a unicast task.
    """

    def __init__(self, task: Task, source: Array, coefficients: Coefficients) -> None:
        self.task = task
        self.coefficients = coefficients
        groups, channels, self._inputs, _, _ = task.kernel_shape
        self._batches, self._channels = (
            (groups * channels, 1) if task.unicast else (groups, channels)
        )
        self._tap_rows, self._tap_columns = kernel_taps(task)
        self._steps = self._inputs * len(self._tap_rows)
        self._pixels = task.out_height * task.out_width
        self._shift = task.post_right_shift + (0 if task.integer_mode else mac.FRACTION_BITS)

        # Each plane is flattened, with one more element that every padded position reads.
        used = source[:, : channels * self._inputs] if task.unicast else source
        padding = operand(FP16_LOWEST) if task.op_mode == OpMode.MAXIMUM else 0
        shape = (self._batches, self._inputs, task.in_height * task.in_width + 1)
        self._planes = np.full(shape, padding, np.float32)
        self._planes[..., :-1] = used.reshape(self._batches, self._inputs, -1)

    def run(self) -> tuple[Bits, int]:
        """The FP16 results, and how many of their accumulators saturated."""
        task = self.task
        results = np.empty((self._batches, self._channels, self._pixels), np.uint16)
        saturated = 0
        if task.accumulates:
            first, scales = self._first_terms(), self._scales()
            for b, c, p, weights, patches in self._tiles():
                sums = mac.accumulate(first[b, c], weights, patches, integer=task.integer_mode)
                saturated += int(np.isinf(sums).sum())
                results[b, c, p] = mac.readout(sums, scales[b, c, None], self._shift)
        else:
            for b, p in self._windows():
                largest = self._patches(b, p).max(axis=1, keepdims=True)
                biased = extended(round_fp16(largest + operand(task.acc_bias)))
                results[b, :, p] = mac.readout(biased, task.post_scale, task.post_right_shift)
        return self._activate(results.reshape(task.out_shape)), saturated

    def dropped_products(self) -> int:
        if not self.task.accumulates or self.task.integer_mode:
            return 0
        return sum(mac.count_dropped(weights, patches) for *_, weights, patches in self._tiles())

    def terms(self, group: int, channel: int, row: int, column: int) -> list[Term]:
        task = self.task
        batch, own = divmod(group * task.out_channels + channel, self._channels)
        pixel = row * task.out_width + column
        b, c = slice(batch, batch + 1), slice(own, own + 1)
        activations = self._patches(b, slice(pixel, pixel + 1)).ravel()
        weights = self._weights(b, c).ravel()
        products = (
            activations * weights if task.integer_mode else mac.products(activations, weights)
        )
        aligned = np.concatenate([self._first_terms()[batch, own], products])
        totals = mac.running_sums(aligned, integer=task.integer_mode)

        first_input = channel * self._inputs if task.unicast else 0
        taps = list(zip(self._tap_rows.tolist(), self._tap_columns.tolist(), strict=True))
        positions = [(first_input + i, *tap) for i in range(self._inputs) for tap in taps]
        origins = ["bias", "acc_bias", *["product"] * len(positions)]
        columns = zip(
            origins,
            [None, None, *positions],
            [1.0, 1.0, *activations.tolist()],
            [*self._biases()[batch, own].tolist(), *weights.tolist()],
            map(int, aligned),
            totals.tolist(),
            strict=True,
        )
        absent = {"bias": not task.bias_mode, "acc_bias": not task.acc_bias, "product": False}
        return [Term(*values) for values in columns if not absent[values[0]]]

    def readout(self, total: float, group: int, channel: int) -> int:
        """The FP16 bits that one channel's sum becomes, ahead of the activation."""
        scale = self._scales().flat[group * self.task.out_channels + channel]
        return int(mac.readout(total, scale, self._shift))

    def _windows(self) -> Iterator[tuple[slice, slice]]:
        most = min(_TILE_PIXELS, max(1, _TILE_ELEMENTS // self._steps))
        pixels = -(-self._pixels // -(-self._pixels // most))  # tiles of even size
        per_batch = max(self._steps * pixels, self._channels * max(pixels, self._steps))
        batches = max(1, _TILE_ELEMENTS // 8 // per_batch)
        for batch in range(0, self._batches, batches):
            for pixel in range(0, self._pixels, pixels):
                yield slice(batch, batch + batches), slice(pixel, min(pixel + pixels, self._pixels))

    def _tiles(self) -> Iterator[tuple[slice, slice, slice, Values, Values]]:
        for b, p in self._windows():
            patches = self._patches(b, p)
            channels = max(1, 4 * _TILE_ELEMENTS // max(patches.shape[1:]))
            for channel in range(0, self._channels, channels):
                c = slice(channel, channel + channels)
                yield b, c, p, self._weights(b, c), patches

    def _patches(self, batches: slice, pixels: slice) -> Values:
        """`[batch, step, pixel]`: the activation that each pixel meets at each step."""
        task = self.task
        out_rows, out_columns = np.divmod(np.arange(pixels.start, pixels.stop), task.out_width)
        rows = out_rows * task.stride_y + (self._tap_rows[:, None] - task.pad_y)
        columns = out_columns * task.stride_x + (self._tap_columns[:, None] - task.pad_x)
        inside = (rows >= 0) & (rows < task.in_height) & (columns >= 0) & (columns < task.in_width)
        index = np.where(inside, rows * task.in_width + columns, -1)
        gathered = self._planes[batches].take(index, axis=2).astype(np.float64)
        return gathered.reshape(len(gathered), self._steps, -1)

    def _weights(self, batches: slice, channels: slice) -> Values:
        """`[batch, channel, step]`."""
        stored = self.coefficients.weights
        if stored is None:
            counts = len(range(self._batches)[batches]), len(range(self._channels)[channels])
            return np.ones((*counts, self._steps))
        kernels = stored.reshape(self._batches, self._channels, self._inputs, -1)[batches, channels]
        taps = kernels.take(self._tap_rows * self.task.kernel_width + self._tap_columns, axis=3)
        return _values(taps).reshape(*taps.shape[:2], self._steps)

    def _biases(self) -> Values:
        """`[batch, channel, 2]`: the channel's bias, then AccBias."""
        biases = np.zeros((self._batches, self._channels, 2))
        if self.coefficients.biases is not None:
            biases[..., 0] = _values(self.coefficients.biases).reshape(biases.shape[:2])
        biases[..., 1] = operand(self.task.acc_bias)
        return biases

    def _first_terms(self) -> Values:
        return self._biases() if self.task.integer_mode else mac.products(self._biases(), 1.0)

    def _scales(self) -> Array:
        shape = (self._batches, self._channels)
        if self.coefficients.scales is None:
            return np.broadcast_to(self.task.post_scale, shape)
        return self.coefficients.scales.view("<u2").reshape(shape)

    def _activate(self, results: Bits) -> Bits:
        if self.task.nonlinear_mode == Nonlinear.RELU:
            return relu(results)
        if self.task.has_table:
            cores = list(zip(self.coefficients.tables, channel_map(self.task), strict=True))
            for table in set(self.coefficients.tables):
                own = [c for t, chunks in cores if t == table for chunk in chunks for c in chunk]
                results[:, own] = table(results[:, own])
        return results


def _values(stored: Array) -> Values:
    return operand(stored.view("<u2")) if stored.dtype.kind == "f" else stored.astype(np.float64)
