"""The crew of a Dask cluster. It pins each task to one worker, and never waits for one that is lost.

A task names only functions of the standard library, and its arguments are bytes. So the scheduler needs no
vkkit, and a worker unpickles nothing of ours before it has compared versions.
"""

from __future__ import annotations

import operator
import pickle
import pkgutil
import threading
import time
import uuid
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, wait
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import cloudpickle
import distributed

from vkkit.errors import SetupError, StoppedError, UsageError
from vkkit.fleet.crew import Carrier
from vkkit.fleet.member import DIED, ERROR, HUNG, OTHER_VERSION, FleetDevice, Lost, NoResult, gpu_of
from vkkit.fleet.parcel import LARGE_BYTES, Piece, pack, python_of, release
from vkkit.fleet.station import Listing, Order
from vkkit.fleet.watching import in_background, watched

KEPT_BYTES = 1 << 30  # of tensors from earlier calls, on each worker
JOINING_SECONDS = 30.0  # for the workers that a command expects
_ENTRY = "vkkit.fleet.remote:serve"
_ROLL_SECONDS = 0.5
_LISTING_SECONDS = 120.0  # for a worker to import vkkit and open its devices


class _Presence(NamedTuple):
    address: str
    host: str
    heartbeat: float  # by the scheduler's clock
    heard: float  # by ours: when that heartbeat was first seen


class _Roll:
    """The workers by name, as the scheduler last listed them. A scheduler that hangs blocks no caller."""

    def __init__(self, client: Any, patience: float) -> None:
        self._client, self._patience = client, patience
        self.workers: dict[str, _Presence] = {}
        self._asked, self._asking = 0.0, Future[None]()

    def refresh(self) -> None:
        self._ask()
        wait([self._asking], self._patience)

    def _ask(self) -> None:
        def read() -> None:
            listed, now = self._client.scheduler_info(n_workers=-1)["workers"], time.monotonic()
            found = {}
            for address, facts in listed.items():
                name, new = str(facts["name"]), _Presence(address, facts["host"], facts["last_seen"], now)
                old = self.workers.get(name, new)
                found[name] = old if (old.address, old.heartbeat) == (address, new.heartbeat) else new
            self.workers = found

        self._asked, self._asking = time.monotonic(), in_background(read)

    def address_of(self, name: str, expected: str | None = None) -> str:
        """Raises Lost if the worker is gone or silent, or has been restarted since it was at `expected`."""
        if self._asking.done() and time.monotonic() - self._asked > _ROLL_SECONDS:
            self._ask()
        if self._client.status != "running":
            raise Lost(DIED, "the client has no connection to the scheduler")
        found = self.workers.get(name)
        if found is None or expected not in (None, found.address):
            raise Lost(DIED, "the worker has left the cluster")
        if time.monotonic() - found.heard > self._patience:
            raise Lost(HUNG, f"nothing has been heard of the worker for {self._patience:.3g} s")
        return found.address


class _Stock:
    """The large pieces that one worker holds. Each has a key of that worker's own, so that Dask never
    fetches it from another, which may be lost."""

    def __init__(self) -> None:
        self._held: OrderedDict[str, tuple[Any, int]] = OrderedDict()  # a future and its size, by digest
        self._lock = threading.Lock()

    def deliver(self, client: Any, address: str, pieces: Sequence[Piece]) -> list[Any]:
        """What stands for each piece among a task's arguments."""
        with self._lock:
            large = {digest: data for digest, data in pieces if data.size >= LARGE_BYTES}
            for digest, data in large.items():
                if digest not in self._held or self._held[digest][0].status != "finished":
                    key = f"vkkit-tensor-{uuid.uuid4().hex}"
                    self._held[digest] = client.scatter({key: data}, workers=[address])[key], data.size
                self._held.move_to_end(digest)
            while len(self._held) > len(large) and sum(size for _, size in self._held.values()) > KEPT_BYTES:
                self._held.popitem(last=False)
            return [self._held[digest][0] if digest in large else data for digest, data in pieces]


class ClusterCrew:
    def __init__(self, client: Any, patience: float) -> None:
        if not isinstance(client, distributed.Client) or client.asynchronous:
            raise UsageError(f"Fleet takes a blocking dask.distributed.Client, not {type(client).__name__}")
        self._client: Any = client
        self._patience, self._roll = patience, _Roll(client, patience)
        self._stocks: dict[str, _Stock] = defaultdict(_Stock)  # by address

    def list_devices(self, backends: Sequence[str], part: str) -> Listing:
        self._roll.refresh()
        workers = sorted(self._roll.workers.items())
        if not workers:
            raise SetupError("the cluster has no worker. Start one, or call client.wait_for_workers(1)")
        asked = [in_background(partial(self._listing, name, at.host, backends, part)) for name, at in workers]
        return [entry for listing in asked for entry in listing.result()]

    def _listing(self, worker: str, host: str, backends: Sequence[str], part: str) -> Listing:
        seconds, never = self._patience + _LISTING_SECONDS, threading.Event()
        try:
            listing = self._call(worker, (backends, part), [], never, seconds, seconds)
        except Lost as lost:
            return [(FleetDevice(host, worker), lost.outcome)]
        except Exception as error:  # such as a broken installation, which must cost no other row
            return [(FleetDevice(host, worker), NoResult(ERROR, str(error)))]
        return [(replace(device, worker=worker), problem) for device, problem in listing]

    def loaded_with(self, cargo: Any) -> Carrier:
        pieces = pack(cargo)
        self._roll.refresh()

        def carry(device: FleetDevice, order: Order, stopped: threading.Event) -> Any:
            return self._call(device.worker, order, pieces, stopped, order.stall_seconds)

        return carry

    def _watch(self, worker: str, stopped: threading.Event) -> tuple[str, Callable[[], None]]:
        """The worker's address, and a function that raises once there is no point in waiting for it."""
        address = self._roll.address_of(worker)

        def watch() -> None:
            if stopped.is_set():
                raise StoppedError("stopped")
            self._roll.address_of(worker, address)

        return address, watch

    def _call(
        self,
        worker: str,
        request: Any,
        pieces: Sequence[Piece],
        stopped: threading.Event,
        start_seconds: float,
        run_seconds: float = float("inf"),  # an errand has a watchdog of its own
    ) -> Any:
        address, watch = self._watch(worker, stopped)
        tasks: list[Any] = []

        def submit(function: Callable[..., Any], *arguments: Any) -> Any:
            key = f"vkkit-{uuid.uuid4().hex}"
            tasks.append(self._client.submit(function, *arguments, key=key, workers=[address]))
            return tasks[-1]

        def waited(function: Callable[[], Any], seconds: float = float("inf"), problem: str = "") -> Any:
            deadline = time.monotonic() + seconds

            def until_deadline() -> None:
                watch()
                if time.monotonic() > deadline:
                    raise Lost(HUNG, f"{problem} in {seconds:.3g} s")

            return watched(in_background(function), until_deadline)

        def look_up(name: str) -> Any:
            return waited(submit(pkgutil.resolve_name, name).result, start_seconds, "it had no free thread")

        try:
            arguments = waited(partial(self._stocks[address].deliver, self._client, address, pieces))
            entry = submit(pkgutil.resolve_name, _ENTRY)
            task = submit(operator.call, entry, release(), cloudpickle.dumps(request), *arguments)
            if waited(entry.exception, start_seconds, "it had no free thread"):
                raise _other_version(_release_by(look_up))
            answer = waited(task.result, run_seconds, "it did not answer")
        except (distributed.KilledWorker, CancelledError, OSError, TimeoutError, KeyError) as error:
            raise Lost(DIED, f"the worker or the scheduler was lost ({type(error).__name__})") from None
        finally:
            if unfinished := [one for one in tasks if not one.done()]:
                in_background(partial(self._client.cancel, unfinished))
        if isinstance(answer, str):
            raise _other_version(answer)
        if isinstance(answer := pickle.loads(answer), BaseException):
            raise answer
        return answer

    @contextmanager
    def turn(self, device: FleetDevice, stopped: threading.Event) -> Iterator[None]:
        """The client holds the lock. A worker that hung with it would keep it from the others."""
        _, watch = self._watch(device.worker, stopped)
        lock = distributed.Lock(
            f"vkkit timing on {gpu_of(device)}", self._client.scheduler, self._client.loop
        )
        acquiring = in_background(lock.acquire)
        try:
            watched(acquiring, watch)
            yield
        finally:
            acquiring.add_done_callback(lambda _: in_background(partial(_give_up, lock)))


def _give_up(lock: Any) -> None:
    with suppress(RuntimeError):  # it was never granted
        lock.release()
    lock.loop.add_callback(lock.refresh_callback.stop)  # or its timer would run as long as the client


def _release_by(look_up: Callable[[str], Any]) -> str:
    """What a worker has, if it cannot even import the entry point."""
    python = f"on Python {python_of(look_up('sys:hexversion'))}"
    try:
        return f"vkkit {look_up('vkkit:__version__')} without a Fleet that loads, {python}"
    except (ImportError, AttributeError):
        return f"no vkkit, {python}"


def _other_version(theirs: str) -> Lost:
    return Lost(OTHER_VERSION, f"the worker has {theirs}; the client has {release()}")


def connect(address: str) -> Any:
    """A client of a scheduler that is running. Dask's own configuration gives any TLS settings."""
    if not address.strip():  # Dask would start a cluster
        raise UsageError("the scheduler's address is empty; give one such as tcp://127.0.0.1:8786")
    try:
        return distributed.Client(address, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise SetupError(f"cannot connect to the scheduler at {address}: {error}") from None


def require_workers(client: Any, count: int) -> None:
    """Wait for that many. A scheduler knows nothing of a worker that is yet to join, or that has left."""
    try:
        client.wait_for_workers(count, timeout=JOINING_SECONDS)
    except TimeoutError:
        listed = client.scheduler_info(n_workers=-1)["workers"].values()
        names = ", ".join(sorted(str(facts["name"]) for facts in listed)) or "none"
        raise SetupError(
            f"waited {JOINING_SECONDS:.3g} s for {count} workers, and the cluster has: {names}"
        ) from None
