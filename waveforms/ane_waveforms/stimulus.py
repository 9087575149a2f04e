"""What the engine was given during a trace: all that the golden model needs to repeat the run."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np

from ane_golden import InputError, Machine, Memory, Submission, TaskFault, TaskRun, atomic_path
from ane_golden.fp16 import Array
from ane_waveforms.files import companion
from ane_waveforms.trace import Trace

FORMAT = 1
SUFFIX = ".stimulus.npz"


@dataclass(frozen=True)
class RecordedJob:
    """Memory as it was loaded, and the submissions in the order in which they ran."""

    memory: Memory
    submissions: Sequence[Submission]
    reset: bool


@dataclass
class Stimulus:
    l2_bytes: int
    jobs: list[RecordedJob] = field(default_factory=list)
    l2: Array | None = None
    """What L2 held when the trace began, unless that was zeros."""

    def _index(self) -> str:
        jobs = [
            {"base": j.memory.base, "reset": j.reset, "submissions": [*map(asdict, j.submissions)]}
            for j in self.jobs
        ]
        return json.dumps({"version": FORMAT, "l2_bytes": self.l2_bytes, "jobs": jobs}, default=int)

    def digest(self) -> str:
        digest = hashlib.sha256(self._index().encode())
        for image in self._images().values():
            digest.update(image.tobytes())
        return digest.hexdigest()[:12]

    def _images(self) -> dict[str, Array]:
        images = {f"memory{at}": job.memory.data for at, job in enumerate(self.jobs)}
        return images if self.l2 is None else images | {"l2": self.l2}

    def save(self, path: Path) -> None:
        with atomic_path(path) as staging:
            np.savez_compressed(staging, index=self._index(), allow_pickle=False, **self._images())

    @classmethod
    def of(cls, trace: Trace, path: Path | None = None) -> "Stimulus":
        """The one that was saved beside `trace`, or is now at `path`."""
        digest, path = trace.engine().stimulus, path or companion(trace.path, SUFFIX)
        try:
            stimulus = cls._load(path)
        except (FileNotFoundError, PermissionError) as error:
            raise InputError(
                f"the golden model needs {path}, which was written with the trace: "
                f"{error.strerror}. Name it with --stimulus"
            ) from None
        except InputError:
            raise
        except Exception:  # zipfile and numpy's header parser raise many kinds
            raise InputError(f"{path} is not a stimulus file, or is damaged") from None
        if stimulus.digest() != digest:
            raise InputError(f"{path} is from another run than {trace.path}: trace it again")
        return stimulus

    @classmethod
    def _load(cls, path: Path) -> "Stimulus":
        with np.load(path) as archive:
            index = json.loads(str(archive["index"]))
            if index["version"] > FORMAT:
                raise InputError(f"{path} is from a newer anesim: upgrade")
            jobs = [
                RecordedJob(
                    Memory(archive[f"memory{at}"], job["base"]),
                    [Submission(**s | {"bars": tuple(s["bars"])}) for s in job["submissions"]],
                    job["reset"],
                )
                for at, job in enumerate(index["jobs"])
            ]
            return cls(index["l2_bytes"], jobs, archive.get("l2"))

    def _tasks(self) -> Iterator[tuple[TaskRun | TaskFault, Memory]]:
        machine = Machine(self.l2_bytes)
        if self.l2 is not None:
            machine.l2[:] = self.l2
        for job in self.jobs:
            if job.reset:
                machine.reset()
            memory = job.memory.copy()
            for submission in job.submissions:
                try:
                    yield from ((run, memory) for run in machine.steps(memory, submission))
                except TaskFault as fault:
                    yield fault, memory


class Replay:
    """The golden model, run forward to whichever of a trace's tasks is asked for."""

    def __init__(self, stimulus: Stimulus) -> None:
        self._tasks, self._number = stimulus._tasks(), -1
        self._outcome: TaskRun | TaskFault | None = None
        self.memory = Memory(np.zeros(0, np.uint8))
        """As that task leaves it."""

    def task(self, number: int) -> TaskRun | TaskFault | None:
        """None if the golden model runs no such task."""
        while self._number < number:
            self._outcome, self.memory = next(self._tasks, (None, self.memory))
            self._number = number if self._outcome is None else self._number + 1
        return self._outcome
