"""The scoreboard must notice each way in which a record can be wrong."""

from dataclasses import fields, replace

import numpy as np
import pytest

from ane_cosim.driver import Event, FaultRecord, TaskCounters
from ane_cosim.host import Record
from ane_cosim.scoreboard import compare, predict
from ane_cosim.session import request_for
from ane_golden import Builder, Fault, Machine, place
from ane_golden.generator import faulting_case


def faithful(image):
    """A prediction, and the record that a perfect engine would give."""
    request = request_for(image)
    prediction = predict(Machine(16 << 10), image.memory, [request])
    fault = None
    for each in prediction.faults:
        fault = FaultRecord(
            fault=each.error.fault,
            queue=request.queue,
            task=each.error.task_index,
            task_id=0,
            descriptor_address=each.descriptor_address,
        )
    cause = fault.fault if fault else Fault.NONE
    times = {"cycles": 1, "time": 1, "log_end": 1}
    event = Event(queue=4, network_id=0, tasks=len(prediction.tasks), fault=cause, **times)
    zeros = TaskCounters(**{field.name: 0 for field in fields(TaskCounters)})
    return prediction, Record(
        image=prediction.memory.data.tobytes(),
        events=[event],
        fault_events=[event] if fault else [],
        fault=fault,
        counters=[replace(zeros, macs=each.task.macs) for each in prediction.tasks],
        seconds=0,
    )


def flipped(record, *addresses):
    data = bytearray(record.image)
    for address in addresses:
        data[address] ^= 1
    return replace(record, image=bytes(data))


@pytest.fixture
def chain():
    builder, shape = Builder(), (2, 3, 4)
    middle = builder.scratch(shape)
    builder.copy(builder.input("x", shape), middle)
    builder.convolve(middle, builder.output("y", shape), np.ones((2, 2, 1, 1)))
    return place(builder.program(), [np.ones(shape)])


def test_agreement(chain):
    assert compare(*faithful(chain)) is None


def test_names_task_element_and_values(chain):
    prediction, record = faithful(chain)
    address = chain.regions["output y"].start + 3 * 64 + 2 * 64 + 2 * 3
    mismatch = compare(prediction, flipped(record, address))
    assert (mismatch.task, mismatch.element) == (1, (0, 1, 2, 3))
    assert "hardware 0x4001 (2.001953125), golden 0x4000 (2.0); 1 of 24" in mismatch.message


def test_blames_the_earliest_task(chain):
    prediction, record = faithful(chain)
    record = flipped(record, chain.regions["output y"].start, chain.regions["BAR 3"].start + 2)
    mismatch = compare(prediction, record)
    assert (mismatch.task, mismatch.element) == (0, (0, 0, 0, 1))


@pytest.mark.parametrize(("region", "offset"), [("output y", 8), ("output y", -1), ("input x", 0)])
def test_stray_write(chain, region, offset):
    prediction, record = faithful(chain)
    address = chain.regions[region].start + offset
    assert f"at {address:#x}" in compare(prediction, flipped(record, address)).message


@pytest.mark.parametrize("counter", ["macs", "saturated"])
def test_wrong_counter(chain, counter):
    prediction, record = faithful(chain)
    record.counters[1] = replace(record.counters[1], **{counter: 7})
    assert f"task 1: counter {counter} is 7" in compare(prediction, record).message


@pytest.mark.parametrize("change", [{"tasks": 1}, {"queue": 0}, {"fault": Fault.L2_RANGE}])
def test_wrong_event(chain, change):
    prediction, record = faithful(chain)
    assert compare(prediction, replace(record, events=[replace(record.events[0], **change)]))


def faulting(fault):
    case = faulting_case(fault)
    return place(case.program, case.inputs)


def test_wrong_error_registers():
    prediction, record = faithful(faulting(Fault.L2_RANGE))
    assert compare(prediction, record) is None
    assert compare(prediction, replace(record, fault=None))
    assert compare(prediction, replace(record, fault=replace(record.fault, task=0)))
    assert compare(prediction, replace(record, fault_events=[]))


@pytest.mark.parametrize(
    ("fault", "excused"),
    [
        (Fault.COEFFICIENT_OVERRUN, True),
        (Fault.ZERO_DIMENSION, False),
        (Fault.MALFORMED_PACKET, False),
    ],
)
def test_only_a_running_task_may_leave_its_destination_half_written(fault, excused):
    image = faulting(fault)
    prediction, record = faithful(image)
    start = image.regions["output out1"].start
    assert (compare(prediction, flipped(record, start)) is None) == excused
    assert compare(prediction, flipped(record, start + 10)), "between the rows"
    assert compare(prediction, flipped(record, image.regions["output out2"].start))
