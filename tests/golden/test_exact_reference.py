"""The vectorised model against docs/arithmetic.md, restated one element at a time in fractions."""

import math
from fractions import Fraction

import numpy as np
import pytest

from ane_golden import Format, Machine, place
from ane_golden.coefficients import channel_map
from ane_golden.fp16 import operand, round_fp16
from ane_golden.generator import Feature, random_case, random_table

TWO = Fraction(2)
INF = math.inf


def sign(x):
    return -1 if x < 0 else 1


def log2_floor(x):
    x = abs(Fraction(x))
    guess = x.numerator.bit_length() - x.denominator.bit_length()
    return guess if TWO**guess <= x else guess - 1


def away(x, unit=1):
    return sign(x) * math.floor(abs(x) / Fraction(unit) + Fraction(1, 2)) * unit


def chop(x, unit):
    return math.trunc(x / unit) * unit


def significant(x, bits, how):
    return how(x, TWO ** (log2_floor(x) + 1 - bits)) if x else x


def value(bits):
    field, fraction = bits >> 10 & 31, bits & 1023
    if field == 31 and fraction:
        fraction |= 512
    magnitude = (fraction + 1024 * (field > 0)) * TWO ** (max(field, 1) - 25)
    return -magnitude if bits >> 15 else magnitude


def true_value(bits):
    return sign(value(bits)) * INF if bits >> 10 & 31 == 31 else value(bits)


def exponent(x):
    return max(log2_floor(x), -14) if x else -14


def fp16(x):
    if abs(x) >= 65520:
        return 0x7C00 | (x < 0) << 15
    x = away(x, TWO ** (exponent(x) - 10))
    return int(np.float16(float(x) + 0.0).view("u2"))


def table_output(words, y):
    x = signed = true_value(y)
    shape, symmetry, k = words[42] & 31, words[42] & 0xE0, words[41]
    if symmetry == 0xC0 and x < 0:
        return 0
    x = abs(x) if symmetry in (0x20, 0x60) else x
    low, high, low_output, high_output = map(true_value, words[:4])

    def lerp(u):
        here, there = value(words[4 + math.floor(u)]), value(words[5 + math.floor(u)])
        return here + u % 1 * (there - here)

    if x <= low:
        result = low_output
    elif x >= high:
        result = high_output
    elif shape <= 2:
        u = x * 2**k + 16 * shape
        line = 37 if u < 0 else 39
        result = lerp(u) if 0 <= u < 32 else value(words[line]) * x + value(words[line + 1])
    elif shape == 10:
        result = lerp(32 * (x % 1)) * TWO ** math.floor(x)
    elif x <= 0:
        result = low_output
    elif shape == 7:
        q = log2_floor(x) + 1
        result = lerp((x / TWO**q - Fraction(1, 2)) * 2**k) / TWO**q
    else:
        q = (log2_floor(x) + 1) // 2
        result = lerp(x / TWO ** (2 * q) * 2**k) * TWO ** (q if shape == 5 else -q)
    return fp16(-result if symmetry == 0x60 and signed < 0 else result)


def number(element):
    return value(int(element.view("u2"))) if element.dtype.kind == "f" else Fraction(int(element))


def reader(tensor, array, relu):
    def read(*index):
        x = number(array[tuple(i % n for i, n in zip(index, array.shape, strict=True))])
        return max(x - tensor.zero_point, 0) if relu else x - tensor.zero_point

    return read


def scaled(x, scale):
    return fp16(0 if scale == 0 else x * sign(scale) if abs(x) == INF else x * scale)


def core_output(task, coefficients, source, g, c, y, x):
    sy, sx, (_, _, inputs, kh, kw) = task.stride_y, task.stride_x, task.kernel_shape
    taps = sorted(np.ndindex(kh, kw), key=lambda t: (t[0] % sy, t[1] % sx, t))
    pairs = []
    for i in range(inputs):
        for ky, kx in taps:
            row, column = y * sy + ky - task.pad_y, x * sx + kx - task.pad_x
            a = value(0xFFFF) if task.op_mode == 3 else 0
            if 0 <= row < task.in_height and 0 <= column < task.in_width:
                a = source(g, c * inputs * task.unicast + i, row, column)
            pairs.append(
                (a, 1 if task.kernel_mode else number(coefficients.weights[g, c, i, ky, kx]))
            )

    scale = number(coefficients.scales[g, c]) if task.channel_scales else value(task.post_scale)
    if task.op_mode:
        total = true_value(fp16(max(a for a, _ in pairs) + value(task.acc_bias)))
    else:
        total, limit = 0, 2**31 if task.integer_mode else 2**15
        bias = number(coefficients.biases[g, c]) if task.bias_mode else 0
        for a, w in [(bias, 1), (value(task.acc_bias), 1), *pairs]:
            term = a * w
            if not task.integer_mode:
                term = 0 if exponent(a) + exponent(w) < -16 else away(term, TWO**-16)
            total += term
            if not -limit <= total < limit or (abs(term) >= limit and not task.integer_mode):
                total = sign(term) * INF
                break
    bits = scaled(total, scale / 2**task.post_right_shift)
    if task.nonlinear_mode == 2:
        core = next(i for i, own in enumerate(channel_map(task)) if any(c in r for r in own))
        return table_output(coefficients.tables[core].words.tolist(), bits)
    return 0 if task.nonlinear_mode and bits >> 15 else bits


def planar_term(task, first, second, index, rounded):
    g, c, *_ = index
    a = first(*index) * (-1 if task.negate_source1 else 1)
    b = 0
    if task.second_operand:
        b = second(g, c, 0, 0) if task.task_type == 4 else second(*index)
        b = -b if task.second_operand == 3 else b
    term = rounded([a + b, a * b, max(a, b), min(a, b), a + b][task.planar_op])
    if task.planar_op == 4:
        term = rounded(term * term)
    if task.task_type == 4:
        term = rounded(term * second(g, c, 1, 0))
    return rounded(term * value(task.planar_scale))


def rectified(task, x):
    x = abs(x) if task.planar_abs else x
    return max(x, 0) if task.planar_relu else x


def fixed(x, integer_bits):
    return sign(x) * min(chop(abs(x), TWO**-48), TWO**integer_bits - TWO**-48)


def planar_output(task, first, second, *index):
    bias = value(task.planar_bias)
    if not task.reduces:
        term = planar_term(task, first, second, index, lambda x: value(fp16(x)))
        return fp16(rectified(task, term + bias))
    terms = (
        planar_term(task, first, second, (*index[:2], *at), lambda x: significant(x, 17, away))
        for at in np.ndindex(task.out_shape[2:])
    )
    total = (max if task.reduction else sum)(rectified(task, fixed(t, 40) + bias) for t in terms)
    scale = Fraction(float(np.uint32(task.final_scale).view("f4")))
    v = fixed(significant(total, 24, chop) * scale, 52) + value(task.epsilon)
    v = significant(v, 24, chop)
    if task.final_function == 0:
        return fp16(v)
    if v == 0 or task.final_function == 1:
        return fp16(1 / v if v else INF)
    return fp16(Fraction(math.isqrt(math.floor(2**200 / v)), 2**100)) if v > 0 else 0


def check_case(case):
    image, machine = place(case.program, case.inputs), Machine(16 << 10)
    memory, l2 = image.memory.copy(), machine.l2.copy()
    bars, random = image.submission.bars, np.random.default_rng(0)

    def source(tensor, relu):
        array = tensor.view(l2) if tensor.in_l2 else tensor.view(memory.data, bars[tensor.bar])
        return reader(tensor, array, relu)

    for run in machine.steps(image.memory, image.submission):
        task, result = run.task, run.task.result
        first = source(task.source1, task.source1_relu)
        second = source(task.source2, task.source2_relu) if task.has_source2 else None
        for flat in random.permutation(result.size)[:12]:
            index = tuple(map(int, np.unravel_index(flat, result.shape)))
            if task.on_cores:
                bits = core_output(task, run.coefficients, first, *index)
            else:
                bits = planar_output(task, first, second, *index)
            if result.format == Format.FP16:
                assert int(run.result[index].view("u2")) == bits, (run.index, index, task)
            else:
                limits, whole = np.iinfo(result.dtype), away(value(bits)) + result.zero_point
                assert run.result[index] == min(max(whole, limits.min), limits.max), (index, task)
        memory, l2 = image.memory.copy(), machine.l2.copy()


@pytest.mark.parametrize("batch", range(4))
def test_random_programs(batch):
    for seed in range(60 * batch, 60 * batch + 60):
        check_case(random_case(seed, max_operations=2000, max_elements=200, kmem_bytes=256))


def test_random_reductions():
    features = Feature.REDUCTION | Feature.HOSTILE_DATA
    for seed in range(150):
        check_case(random_case(seed, features=features, max_steps=1, max_elements=60))


def test_random_tables():
    random = np.random.default_rng(1)
    for _ in range(150):
        table = random_table(random)
        inputs = round_fp16(operand(random.integers(1 << 16, size=80)))
        inputs = np.concatenate([inputs, round_fp16(operand(table.words[:2])), [0, 1, 0x8001]])
        expected = [table_output(table.words.tolist(), bits) for bits in inputs.tolist()]
        assert table(inputs).tolist() == expected, table.words


def test_rounding_at_and_beside_ties():
    below = np.arange(0, 0x7C00, 7)
    ties = (operand(below) + operand(below + 1)) / 2
    points = np.concatenate([ties, np.nextafter(ties, 0), -ties])
    assert round_fp16(points).tolist() == [fp16(Fraction(x)) for x in points]
