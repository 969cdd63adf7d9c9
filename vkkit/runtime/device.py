"""Device: what users pick and verbs take."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache

from vkkit.errors import SetupError, UnsupportedError, UsageError
from vkkit.runtime.seam import HOW_TO_INSTALL, DeviceInfo, Program, Settings
from vkkit.runtime.session import Session

BACKENDS = ("wgpu", "vulkan")  # in the order in which "auto" tries them


@dataclass(frozen=True)
class Memory:
    """Bytes of device memory that vkkit has allocated, and bytes it has sent, since its workers started."""

    in_use: int
    peak: int
    uploaded: int


class Device:
    """A driver and the back end that reaches it. Workers start when needed, and again after a crash."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._sessions: dict[Settings, Session] = {}
        self._absent: dict[str, SetupError] = {}  # back ends that "auto" could not start
        self._lock = threading.RLock()

    @property
    def backend(self) -> str:
        return self._settings.backend

    @property
    def info(self) -> DeviceInfo:
        """Driver, limits and features. For "auto", those of its most capable back end."""
        return next(self._candidates(BACKENDS[::-1])).info

    @property
    def name(self) -> str:
        return self._settings.name or next(self._candidates()).info.name

    @property
    def memory(self) -> Memory:
        live = [session for session in list(self._sessions.values()) if session.worker.alive]
        return Memory(
            sum(session.allocated_bytes for session in live),
            sum(session.peak_bytes for session in live),
            sum(session.uploaded_bytes for session in live),
        )

    def isolated(self) -> Device:
        """The same device with workers of its own, which neither wait for this one's nor close with them."""
        return Device(self._settings)

    def close(self) -> None:
        """End the workers and free their memory. A call running in another thread raises StoppedError."""
        for session in list(self._sessions.values()):
            session.worker.stop()
            if session.lock.acquire(blocking=False):  # or else its holder cleans up
                session.worker.end()
                session.lock.release()

    def __repr__(self) -> str:
        return f"vkkit.device({self.backend!r}, {self._settings.name!r})"

    def _pinned(self, backend: str) -> Device:
        """This device and its workers, held to one back end."""
        pinned = Device(replace(self._settings, backend=backend))
        pinned._sessions, pinned._lock = self._sessions, self._lock
        return pinned

    def _session(self, settings: Settings) -> Session:
        with self._lock:
            session = self._sessions.get(settings)
            if session is None or not session.worker.alive:
                session = Session(settings)
                # From here on, every back end must open this same device.
                self._settings = replace(self._settings, name=session.info.name)
                self._sessions[replace(settings, name=session.info.name)] = session
            return session

    def _candidates(self, order: Sequence[str] = BACKENDS) -> Iterator[Session]:
        """A session for each back end that may run a job, started only when reached."""
        if self.backend != "auto":
            yield self._session(self._settings)
            return
        for backend in order:
            if backend not in self._absent:
                try:
                    session = self._session(replace(self._settings, backend=backend))
                except SetupError as error:
                    self._absent[backend] = error
                else:
                    yield session
        if len(self._absent) == len(BACKENDS):
            reasons, self._absent = dict.fromkeys(map(str, self._absent.values())), {}
            raise SetupError("\n".join(reasons))

    def _as_seen_from(self, session: Session) -> DeviceInfo:
        """What a kernel's functions see. With "auto" they may count on any back end's features."""
        best = self.info
        return replace(best, backend=session.info.backend, limits=session.info.limits)

    def _suited(self, session: Session, programs: Sequence[Program], printing: bool) -> Session:
        """`session`, or its sibling with what these programs need set for the whole process."""
        if session.info.backend != "vulkan":
            return session
        settings = replace(self._settings, backend="vulkan")
        if "pipelineRobustness" not in session.info.features and any(p.robust for p in programs):
            settings = replace(settings, robust=True)
        if printing and any(program.prints for program in programs):
            if "VK_LAYER_KHRONOS_validation" not in session.info.features:
                raise UnsupportedError(
                    "debugPrintfEXT needs the Khronos validation layer: "
                    "`conda install -c conda-forge vulkan-validation-layers`, "
                    "or apt's vulkan-validationlayers"
                )
            settings = replace(settings, layer="printf")
        return self._session(settings)


_shared: dict[tuple[str, str], Device] = {}


@cache
def _named(backend: str, name: str | None) -> Device:
    made = Device(Settings(backend, name))
    kept = _shared.setdefault(
        (backend, made.name if name is None else next(made._candidates()).info.name), made
    )
    if kept is not made:
        made.close()
    return kept


def device(backend: str = "auto", name: str | None = None) -> Device:
    """The best device whose name contains `name`: a GPU if there is one, or else lavapipe."""
    if backend not in ("auto", *BACKENDS):
        raise UsageError(f"{backend!r} is not a back end; use auto, {', '.join(BACKENDS)}")
    return _named(backend, name)


def devices() -> list[Device]:
    """Every device, once for each back end that reaches it."""
    found = []
    for backend in BACKENDS:
        with contextlib.suppress(SetupError):
            for name in next(device(backend)._candidates()).worker.names:
                found.append(_shared.setdefault((backend, name), Device(Settings(backend, name))))
    if not found:
        raise SetupError(f"found no device. {HOW_TO_INSTALL}")
    return found


DeviceLike = Device | DeviceInfo | str | None


def as_device(given: DeviceLike) -> Device:
    if isinstance(given, Device):
        return given
    if isinstance(given, DeviceInfo):
        return device(given.backend, given.name)
    return device(given or "auto")
