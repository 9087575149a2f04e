"""Runs programs on a board, with the driver and the scoreboard that simulations use."""

import os
import time
from collections.abc import Coroutine
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeVar

from ane_cosim.driver import Driver, Event, Hardware, Request, TaskCounters
from ane_cosim.errors import LimitReached
from ane_cosim.host import Record, take_record
from ane_cosim.models.following import Follower, Runnable
from ane_cosim.models.running import programs_of, warn_of_overflows
from ane_cosim.progress import Progress
from ane_cosim.runner import check_fits
from ane_cosim.scoreboard import Mismatch, Observer, compare, predict
from ane_fpga.board.link import Link
from ane_fpga.board.protocol import BAUD, Command
from ane_fpga.bundle.needs import driver_struct
from ane_golden import (
    Fault,
    Image,
    InputError,
    Machine,
    Memory,
    MismatchError,
    Program,
    load_program,
    place,
)
from ane_golden.fp16 import Array
from ane_golden.inputs import Inputs
from ane_golden.tensor import align
from ane_golden.tools import missing_extra

T = TypeVar("T")

_GUARD_BYTES = 64
_PAUSE_SECONDS = 0.002
_PIECE_BYTES = 16 << 10
WHOLE_CHECK_BYTES = 1 << 20
"""Of a larger memory only the outputs are read back: the line carries a MiB in 13 seconds."""


class SerialBus:
    """The driver's `Bus`, over a link."""

    def __init__(self, link: Link, seconds: float) -> None:
        self._link, self._seconds = link, seconds
        self._deadline: float | None = None

    async def read(self, address: int) -> int:
        return self._link.read(Command.REGISTERS, address, 1)[0]

    async def write(self, address: int, value: int) -> None:
        self._link.write(Command.REGISTERS, address, [value])

    async def pause(self) -> None:
        self._deadline = self._deadline or time.monotonic() + self._seconds
        if time.monotonic() > self._deadline:
            raise LimitReached(f"the engine was still busy at its limit of {self._seconds:g} s")
        time.sleep(_PAUSE_SECONDS)


@dataclass(frozen=True, kw_only=True, eq=False)
class BoardResult:
    outputs: dict[str, Array] = field(repr=False)
    """What the hardware wrote, by name."""
    mismatch: Mismatch | None
    cycles: int
    counters: tuple[TaskCounters, ...] = field(repr=False)
    whole_memory: bool = True
    """Whether all of it was compared, or only the outputs."""


class Board:
    """Either board design on a serial port, which may also be any URL that pyserial takes.

    Opening it resets the engine. `patience` is how many seconds the bridge may take to answer.
    """

    def __init__(self, port: str, *, patience: float = 2.0) -> None:
        try:
            import serial
        except ImportError as error:
            raise missing_extra("A serial port", "board", error) from None
        try:
            self._port = serial.serial_for_url(
                port, BAUD, timeout=patience, write_timeout=patience, exclusive=True
            )
        except (OSError, ValueError) as error:
            reason = (
                os.strerror(error.errno) if isinstance(error, OSError) and error.errno else error
            )
            raise InputError(f"cannot open the serial port {port}: {reason}") from None
        try:
            self.link = Link(self._port)
            self.memory_bytes = self.link.reset()
            self.hardware: Hardware = _complete(Driver(SerialBus(self.link, patience)).identify())
        except BaseException:
            self.close()
            raise

    def run(
        self,
        program: "Runnable | str | os.PathLike[str]",
        inputs: Inputs,
        *,
        seconds: float = 60.0,
        check: bool = True,
        progress: Progress | None = None,
    ) -> BoardResult:
        """Run a program, or a model compiled for `hardware.config`, beside the golden model.

        With `check`, a difference raises MismatchError; without, it is in the result.
        """
        model = load_program(program) if isinstance(program, str | os.PathLike) else program
        for each in programs_of(model):
            check_fits(each, self.hardware.config)
        results: list[BoardResult] = []

        def engine(own: Program, arrays: Inputs, observe: Observer) -> dict[str, Array]:
            results.append(self._run(own, arrays, observe, seconds, progress or Progress()))
            if check and (mismatch := results[-1].mismatch):
                raise MismatchError(mismatch.message)
            return results[-1].outputs

        follower = Follower(model, self.hardware.config, engine=engine)
        outputs = follower.run(inputs)
        warn_of_overflows(follower.steps)
        return BoardResult(
            outputs=outputs,
            mismatch=next((result.mismatch for result in results if result.mismatch), None),
            cycles=sum(result.cycles for result in results),
            counters=tuple(counters for result in results for counters in result.counters),
            whole_memory=all(result.whole_memory for result in results),
        )

    def _run(
        self,
        program: Program,
        inputs: Inputs,
        observe: Observer,
        seconds: float,
        progress: Progress,
    ) -> BoardResult:
        image = place(program, inputs, guard=_GUARD_BYTES)
        size, has_cpu = len(image.memory.data), self.link.has_cpu
        described = driver_struct(program, image) if has_cpu else b""
        if (needs := size + len(described)) > self.memory_bytes:
            raise InputError(
                f"the program needs {needs:,} bytes of memory, and the board has "
                f"{self.memory_bytes:,}: run a smaller one, or simulate it"
            )
        request = Request.of(image.submission, **({"queue": 0} if has_cpu else {}))
        progress.stage("Running the golden model")
        prediction = predict(Machine.like(self.hardware), image.memory, [request], observe)
        if prediction.faults:
            raise prediction.faults[0].error
        program.check_outputs()

        self.link.reset()
        self._load(image.memory.data.tobytes() + described, progress)
        progress.stage(f"Running {program.task_count} task(s)")
        driver, start = Driver(SerialBus(self.link, seconds)), time.perf_counter()
        record = _complete(self._by_cpu(driver, size) if has_cpu else _by_host(driver, request))
        elapsed, memory = time.perf_counter() - start, prediction.memory.copy()
        progress.stage("Reading memory back")
        whole = self._read_back(image, memory)
        record = replace(record, image=memory.data.tobytes(), seconds=elapsed)
        return BoardResult(
            outputs=image.outputs(memory),
            mismatch=compare(prediction, record),
            cycles=sum(event.cycles for event in record.events),
            counters=tuple(record.counters),
            whole_memory=whole,
        )

    def _load(self, data: bytes, progress: Progress) -> None:
        for at in range(0, len(data), _PIECE_BYTES):
            progress.stage(f"Loading {len(data):,} bytes: {at / len(data):.0%}")
            self.link.load(data[at : at + _PIECE_BYTES], at)

    def _read_back(self, image: Image, memory: Memory) -> bool:
        """Returns whether that was the whole of `memory`."""
        whole, bars = len(memory.data) <= WHOLE_CHECK_BYTES, image.submission.bars
        outputs = [(bars[p.bar], image.program.buffers[p.bar]) for p in image.program.outputs]
        for address, size in [(0, len(memory.data))] if whole else outputs:
            memory.write(address, self.link.dump(align(size, 4), address))
        return whole

    async def _by_cpu(self, driver: Driver, described_at: int) -> Record:
        """The soft CPU's C driver submits, and takes the event."""
        if status := self.link.submit(described_at):
            raise MismatchError(f"the C driver refused the program with status {status}")
        while (ended := self.link.poll()) is None:
            await driver.bus.pause()
        tasks, cycles, fault = ended
        event = Event(
            queue=0, network_id=0, tasks=tasks, fault=Fault(fault), cycles=cycles, time=0, log_end=0
        )
        end = await driver.tasks_logged()
        logged = range(end - min(tasks, self.hardware.log_depth), end)
        return Record(
            image=b"",
            events=[event],
            fault_events=[event] * bool(fault),
            fault=await driver.take_fault(),
            counters=[await driver.counters(position) for position in logged],
            seconds=0,
        )

    def close(self) -> None:
        self._port.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


async def _by_host(driver: Driver, request: Request) -> Record:
    await driver.enable()
    await driver.enqueue(request)
    await driver.push(request)
    await driver.wait()
    return await take_record(driver, b"", 0)


def _complete(work: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine that never suspends. `asyncio.run` would refuse to inside a notebook."""
    try:
        work.send(None)
    except StopIteration as finished:
        result: T = finished.value
        return result
    raise AssertionError("the serial bus never suspends")
