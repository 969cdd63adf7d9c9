"""Timing jobs with device timestamps. The jobs stay loaded, and run again for each sample."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Generic, NamedTuple

from vkkit.background import claiming
from vkkit.runtime.device import Device
from vkkit.runtime.job import Buffer, Job
from vkkit.runtime.loading import Work, load_jobs
from vkkit.runtime.seam import Launch, Pass
from vkkit.runtime.session import J, Loaded, Session

MAX_RUNS = 256  # in one sample
FLUSH_BYTES = {"discrete": 256 << 20, "other": 96 << 20}  # twice the largest caches
_MAX_REPLICAS = 32
# The copies for a warm sample must all fit in the cache; those for a cold one only on the device.
_WARM_REPLICA_BYTES, _COLD_REPLICA_BYTES = 8 << 20, 512 << 20


class Sample(NamedTuple):
    """Runs of one job between two timestamps, each on inputs that no earlier run has changed."""

    job: int  # its index in the stopwatch
    runs: int = 1
    cold: bool = False  # flush the caches first, and give each run its own copy of every buffer
    lead_in: int = 0  # untimed runs that go first
    command: int | None = None  # time only this command; the previous sample must be of the one before it


class Stopwatch(Generic[J]):
    """Times loaded jobs. It has the lock of their session, so no other thread disturbs a sample."""

    def __init__(self, session: Session, loaded: Sequence[Loaded[J]], timeout: float) -> None:
        self.device = session.info
        self.loaded = list(loaded)
        self._session, self._timeout = session, timeout
        self._passes: dict[Sample, list[Pass]] = {}
        self._owners = [0] * len(loaded)  # of each job's pipelines; 0 stands for the session's shared ones
        for one in loaded:  # some drivers compile at the first dispatch
            session.submit([one.reset, Pass(one.commands)], timeout)

    def reload(self, order: Sequence[int]) -> None:
        """Give each job new pipelines of its own, and allocate again each buffer that not all jobs share.

        Where code and data lie in memory can change a job's speed. A driver may hand out the same places
        again, so `order`, in which the jobs are loaded, should be random. A buffer that all jobs share
        favours none of them, and stays.
        """
        used = [set(one.handles) for one in self.loaded]
        shared = set.intersection(*used)
        self._session.unload(set.union(*used) - shared)
        self._passes.clear()
        passes: list[Pass] = []
        for owner, job in enumerate(order, 1):
            self._owners[job] = owner
            self.loaded[job] = one = self._session.load(self.loaded[job].job, owner=owner)
            passes += [Pass(one.resets[i]) for i, handle in enumerate(one.handles) if handle not in shared]
            # Some drivers compile at the first dispatch. One of no workgroups costs nothing else.
            launches = (command for command in one.commands if isinstance(command, Launch))
            empty = tuple(launch._replace(groups=(0, 0, 0), indirect=None) for launch in launches)
            passes.append(Pass(empty))
        self._session.submit(passes, self._timeout * len(order))

    @property
    def share_buffers(self) -> bool:
        """Whether all its jobs use the very same buffers, so that each leaves the cache warm for the next."""
        return len({frozenset(one.handles) for one in self.loaded}) <= 1

    def beside(self, job: Job, timeout: float) -> Stopwatch[Job]:
        """A stopwatch for one more job, with buffers of its own, on the same worker."""
        loaded = self._session.load(job, replica=-1, private=range(len(job.buffers)))
        return Stopwatch(self._session, [loaded], timeout)

    def most_runs(self, job: int, cold: bool) -> int:
        """How many runs one sample may hold."""
        size = sum(self.loaded[job].job.buffers[i].size for i in self._private_buffers(job, cold))
        if size and not self.device.abilities.exact:
            return 1  # wgpu puts no barrier between runs on separate buffers, so a GPU would overlap them
        room = _COLD_REPLICA_BYTES if cold else _WARM_REPLICA_BYTES
        return max(1, min(_MAX_REPLICAS, room // size)) if size else MAX_RUNS

    def record(self, sample: Sample) -> list[Pass]:
        """The sample's passes. The first call for a sample also puts its copies of buffers on the device."""
        if sample not in self._passes:
            self._passes[sample] = self._passes_of(sample)
        return self._passes[sample]

    def time(self, samples: Sequence[Sample]) -> list[float]:
        """Take the samples in one submission. Returns the microseconds of one run, for each."""
        passes = [one for sample in samples for one in self.record(sample)]
        totals = self._session.submit(passes, self._timeout * len(samples)).microseconds
        return [total / sample.runs for sample, total in zip(samples, totals, strict=True)]

    def _private_buffers(self, job: int, cold: bool) -> list[int]:
        """The buffers of which each run needs its own copy: all if cold, or else those updated in place."""
        return [i for i, b in enumerate(self.loaded[job].job.buffers) if cold or (b.written and b.has_data)]

    def _passes_of(self, sample: Sample) -> list[Pass]:
        session, first = self._session, self.loaded[sample.job]
        if sample.command:  # the sample of the first command has prepared the buffers
            return [Pass((first.commands[sample.command],), timed=True)]
        private = self._private_buffers(sample.job, sample.cold)
        in_place = self._private_buffers(sample.job, cold=False)
        numbers = range(1, sample.runs if private else 1)
        replicas = [session.load(first.job, n, private, self._owners[sample.job]) for n in numbers]
        if replicas:
            session.submit([replica.reset for replica in replicas], self._timeout)
        copies = [first, *replicas]
        prepare = [Pass(copy.resets[i]) for copy in copies for i in in_place]  # goes before the timestamp
        if sample.cold:  # writing a large buffer pushes everything else out of the caches
            size = FLUSH_BYTES.get(self.device.kind, FLUSH_BYTES["other"])
            prepare.append(session.load(Job((Buffer(size, (), 0x01010101, 0, True),), ())).reset)
        if sample.command == 0:
            return [*prepare, Pass(first.commands[:1], timed=True)]
        lead_in = [*prepare, Pass(first.commands * sample.lead_in)] if sample.lead_in else []
        runs = tuple(command for run in range(sample.runs) for command in copies[run % len(copies)].commands)
        return [*lead_in, *prepare, Pass(runs, timed=True)]


@contextmanager
def stopwatch(works: Sequence[Work[J]], device: Device, timeout: float) -> Iterator[Stopwatch[J]]:
    """Load jobs on the first back end that can run them all. `timeout` is for one sample."""
    with claiming(wait=True), load_jobs(works, device) as (session, loaded):
        yield Stopwatch(session, loaded, timeout)
