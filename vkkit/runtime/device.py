"""Device: what users pick and verbs take."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache

from vkkit.errors import SetupError, UnsupportedError, UsageError
from vkkit.native import how_to_install
from vkkit.runtime.backends import AUTO, DIRECT, Abilities
from vkkit.runtime.backends import BACKENDS as ABILITIES
from vkkit.runtime.description import DeviceInfo
from vkkit.runtime.observation import DEFAULT_SUBGROUP_SIZE, SUBGROUP_SIZES
from vkkit.runtime.seam import HOW_TO_INSTALL, Program, Settings
from vkkit.runtime.session import Session

BACKENDS = ("wgpu", "vulkan")  # in the order in which "auto" tries them
_LAYER = "VK_LAYER_KHRONOS_validation"


@dataclass(frozen=True)
class Memory:
    """Bytes of device memory that vkkit has allocated, and bytes it has sent, since its workers started."""

    in_use: int
    peak: int
    uploaded: int


class Device:
    """A driver and the back end that reaches it. Workers start when needed, and again after a crash."""

    def __init__(self, settings: Settings, subgroup_size: int = DEFAULT_SUBGROUP_SIZE) -> None:
        self._settings = settings
        self._subgroup_size = subgroup_size  # the simulator's; one worker serves every size
        self._sessions: dict[Settings, Session] = {}
        self._absent: dict[str, SetupError] = {}  # back ends that "auto" could not start
        self._lock = threading.RLock()

    @property
    def backend(self) -> str:
        return self._settings.backend

    @property
    def abilities(self) -> Abilities:
        """What its back end can do, known without opening it. For "auto", that of the direct back end."""
        return ABILITIES[DIRECT if self.backend == AUTO else self.backend]

    @property
    def info(self) -> DeviceInfo:
        """Driver, limits and features. For "auto", those of its most capable back end."""
        info = next(self._candidates(BACKENDS[::-1])).info
        return replace(info, subgroup_size=self._subgroup_size) if self.backend == "sim" else info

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
        return Device(self._settings, self._subgroup_size)

    def close(self) -> None:
        """End the workers and free their memory. A call running in another thread raises StoppedError."""
        for session in list(self._sessions.values()):
            session.worker.stop()
            if session.lock.acquire(blocking=False):  # or else its holder cleans up
                session.worker.end()
                session.lock.release()

    def __repr__(self) -> str:
        if self.backend == "sim":
            return f"vkkit.device('sim', subgroup_size={self._subgroup_size})"
        return f"vkkit.device({self.backend!r}, {self._settings.name!r})"

    def _sibling(self, settings: Settings, subgroup_size: int) -> Device:
        """A device whose workers are kept, and closed, with this one's."""
        sibling = Device(settings, subgroup_size)
        sibling._sessions, sibling._lock = self._sessions, self._lock
        return sibling

    def _pinned(self, backend: str) -> Device:
        """This device, held to one back end."""
        return self._sibling(replace(self._settings, backend=backend), self._subgroup_size)

    def _simulator(self, subgroup_size: int) -> Device:
        if subgroup_size not in SUBGROUP_SIZES:
            sizes = ", ".join(map(str, SUBGROUP_SIZES))
            raise UsageError(f"the simulator's subgroup size is one of {sizes}, not {subgroup_size!r}")
        return self._sibling(Settings("sim", "simulator"), int(subgroup_size))

    def _validating(self) -> Device:
        """This device under the Khronos validation layer."""
        if self.backend == "sim":
            raise UsageError("validate=True needs a real driver; the simulator makes its own checks")
        _require_layer(self._pinned("vulkan").info, "validate=True")
        settings = replace(self._settings, backend="vulkan", name=self.name, layer="validate")
        return self._sibling(settings, self._subgroup_size)

    def _session(self, settings: Settings) -> Session:
        with self._lock:
            session = self._sessions.get(settings)
            if session is None or session.spent:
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
            # With no driver, each back end would give the same advice. The last one knows more of the cause.
            raise SetupError("\n".join([*reasons][-1:] if HOW_TO_INSTALL in [*reasons][-1] else reasons))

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
        if printing and not settings.layer and any(program.prints for program in programs):
            _require_layer(session.info, "debugPrintfEXT")
            settings = replace(settings, layer="printf")
        return self._session(settings)


def _require_layer(info: DeviceInfo, what: str) -> None:
    if _LAYER not in info.features:
        raise UnsupportedError(f"{what} needs the Khronos validation layer: {how_to_install('layer')}")


_SIMULATOR = Device(Settings("sim", "simulator"))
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


def device(backend: str = "auto", name: str | None = None, *, subgroup_size: int | None = None) -> Device:
    """The best device whose name contains `name`: a GPU if there is one, or else lavapipe.

    "sim" is the simulator, whose `subgroup_size` is a power of two from 4 to 128; 32 by default.
    """
    if backend not in ("auto", *BACKENDS, "sim"):
        raise UsageError(f"{backend!r} is not a back end; use auto, {', '.join(BACKENDS)} or sim")
    if backend == "sim":
        if (name or "").lower() not in _SIMULATOR.name:
            raise SetupError(f"no device has {name!r} in its name. There is: {_SIMULATOR.name}")
        return _SIMULATOR._simulator(DEFAULT_SUBGROUP_SIZE if subgroup_size is None else subgroup_size)
    if subgroup_size is not None:
        raise UsageError(
            'only device("sim") takes a subgroup size; a real one runs Kernel(subgroup_size=...)'
        )
    return _named(backend, name)


def devices() -> list[Device]:
    """Every device, once for each back end that reaches it, and last the simulator."""
    found = []
    for backend in BACKENDS:
        with contextlib.suppress(SetupError):
            for name in next(device(backend)._candidates()).worker.names:
                found.append(_shared.setdefault((backend, name), Device(Settings(backend, name))))
    if not found:
        raise SetupError(f"found no device. {HOW_TO_INSTALL}")
    return [*found, _SIMULATOR]


DeviceLike = Device | DeviceInfo | str | None


def as_device(given: DeviceLike) -> Device:
    if isinstance(given, Device):
        return given
    if isinstance(given, DeviceInfo):
        simulated = given.subgroup_size if given.backend == "sim" else None
        return device(given.backend, given.name, subgroup_size=simulated)
    return device(given or "auto")
