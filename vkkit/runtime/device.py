"""Device: what users pick and verbs take, and the one function that chooses among its back ends."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

from vkkit.errors import SetupError, UsageError
from vkkit.runtime.adapters import NoSuchDevice
from vkkit.runtime.backends import AUTO, BACKENDS, DIRECT, DRIVER_BACKENDS, SIMULATOR, Abilities
from vkkit.runtime.description import DeviceInfo
from vkkit.runtime.matrix_units import simulated_at
from vkkit.runtime.observation import DEFAULT_SUBGROUP_SIZE, SUBGROUP_SIZES
from vkkit.runtime.pool import Pool
from vkkit.runtime.seam import HOW_TO_INSTALL
from vkkit.runtime.session import Session

_SIMULATOR_NAME = "simulator"
_CHOICES = f"{AUTO}, {', '.join(DRIVER_BACKENDS)} or {SIMULATOR}"
# On macOS wgpu drives Metal. If it picked the device, the direct back end might know none of that name.
_WGPU_USES_VULKAN = sys.platform != "darwin"


@dataclass(frozen=True)
class Memory:
    """What vkkit has put on a device since its workers started.

    Attributes
    ----------
    in_use, peak : int
        Bytes that are allocated now, and the most that have been.
    uploaded : int
        Bytes that were sent to the device.

    Examples
    --------
    >>> _ = vkkit.check(kernel, case)
    >>> vkkit.device().memory.uploaded >= 400
    True
    """

    in_use: int
    peak: int
    uploaded: int


class Device:
    """A driver and the back end that reaches it. Workers start when they are needed, and again after a crash.

    `vkkit.device` gives the one that all calls share; this makes one with workers of its own. A device that
    is pickled stands for the device of the same name in the process that receives it.

    Parameters
    ----------
    backend, name, subgroup_size
        As for `vkkit.device`.

    Raises
    ------
    UsageError
        If there is no such back end, or it takes no such subgroup size.

    Examples
    --------
    >>> own = vkkit.Device("sim", subgroup_size=8)
    >>> own.info.subgroup_size
    8
    >>> own.close()
    """

    def __init__(
        self, backend: str = AUTO, name: str | None = None, *, subgroup_size: int | None = None
    ) -> None:
        _require_valid(backend, name, subgroup_size)
        self._backend, self._pool = backend, Pool(None if backend == SIMULATOR else name)
        self._subgroup_size = int(subgroup_size or DEFAULT_SUBGROUP_SIZE)  # the simulator's

    @property
    def backend(self) -> str:
        """The back end that was asked for: "auto", "wgpu", "vulkan" or "sim"."""
        return self._backend

    @property
    def abilities(self) -> Abilities:
        """What its back end can do, known without opening it. For "auto", that of the direct back end."""
        return BACKENDS[DIRECT if self._backend == AUTO else self._backend]

    @property
    def info(self) -> DeviceInfo:
        """Driver, limits and features; for "auto", the most capable back end's. May raise SetupError."""
        info = session_of(next(choose(self, Abilities(exact=True)))).info
        return simulated_at(info, self._subgroup_size) if self.abilities.observes else info

    @property
    def name(self) -> str:
        """The device's name, as its driver gives it."""
        if self.abilities.observes:
            return _SIMULATOR_NAME
        if not self._pool.whole_name:
            session_of(next(choose(self)))
        return str(self._pool.name)

    @property
    def memory(self) -> Memory:
        """The bytes that its workers hold, and have been sent."""
        live = [session for session in self._pool.sessions if session.worker.alive]
        return Memory(
            sum(session.allocated_bytes for session in live),
            sum(session.peak_bytes for session in live),
            sum(session.uploaded_bytes for session in live),
        )

    def isolated(self) -> Device:
        """The same device with workers of its own, which neither wait for this one's nor close with them.

        Returns
        -------
        Device

        Examples
        --------
        >>> vkkit.device("sim").isolated().memory.in_use
        0
        """
        return _sibling(self, self._backend, pool=Pool(self._pool.name, self._pool.whole_name))

    def close(self) -> None:
        """End the workers and free their memory. A call running in another thread raises StoppedError.

        Examples
        --------
        >>> own = vkkit.device("sim").isolated()
        >>> own.close()
        >>> vkkit.check(kernel, case, device=own).ok  # starts a new worker
        True
        """
        self._pool.close()

    def __copy__(self) -> Device:
        return self  # or `__reduce__` would turn an isolated device into the shared one

    def __deepcopy__(self, memo: object) -> Device:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return _shared_device, (self._backend, self._pool.name, self._subgroup_size)

    def __repr__(self) -> str:
        if self.abilities.observes:
            return f"vkkit.device({self._backend!r}, subgroup_size={self._subgroup_size})"
        return f"vkkit.device({self._backend!r}, {self._pool.name!r})"


def choose(device: Device, wanted: Abilities | None = None) -> Iterator[Device]:
    """Yield the device with each back end that may run a job, best first. This alone resolves "auto".

    Those that have the `wanted` abilities come first. Each is started only when it is reached, and one that
    cannot start is passed over. If none can, SetupError says why.
    """
    if device.backend != AUTO:
        yield device
        return
    needed = [name for name, value in vars(wanted or Abilities()).items() if value]
    absent = device._pool.absent
    if not (_WGPU_USES_VULKAN or device._pool.whole_name or DIRECT in absent):
        with contextlib.suppress(SetupError):  # the loop below meets it again, and keeps it
            device._pool.session(DIRECT)
    lacking = {name: [not getattr(BACKENDS[name], one) for one in needed] for name in DRIVER_BACKENDS}
    for backend in sorted(lacking, key=lacking.__getitem__):
        if backend not in absent:
            try:
                device._pool.session(backend)
            except SetupError as error:
                absent[backend] = error
            else:
                yield _sibling(device, backend)
    if len(absent) == len(DRIVER_BACKENDS):
        errors = [absent[name] for name in DRIVER_BACKENDS]
        device._pool.absent = {}  # the next call tries again, in case a driver was installed
        # With no driver, each back end gives the same advice. The direct one knows more of the cause.
        shown = errors[-1:] if HOW_TO_INSTALL in str(errors[-1]) else errors
        raise type(errors[-1])("\n".join(dict.fromkeys(map(str, shown))))


def session_of(device: Device, **settings: Any) -> Session:
    """The session of a device that `choose` gave. `settings` are further fields of WorkerSettings."""
    return device._pool.session(device.backend, **settings)


def runs_on_cpu(device: Device) -> bool:
    """Whether it is a CPU driver or the simulator. Unlike `device.info`, this starts no second back end."""
    return session_of(next(choose(device))).info.kind == "cpu"


def absent_backends(device: Device) -> dict[str, SetupError]:
    """The back ends that `choose` has passed over, each with its reason."""
    return dict(device._pool.absent) if device.backend == AUTO else {}


def direct(device: Device) -> Device:
    """The same driver through the back end that can run under the validation layer."""
    return _sibling(device, DIRECT)


def direct_if_auto(device: Device) -> Device:
    """The device itself if its back end was named, or else its driver through the one that is exact."""
    return direct(device) if device.backend == AUTO else device


def simulator_beside(device: Device, subgroup_size: int | None = None) -> Device:
    """A simulator whose worker is closed with `device`. By default it has the same subgroup size."""
    _require_valid(SIMULATOR, None, subgroup_size)
    return _sibling(device, SIMULATOR, subgroup_size)


def on_workers_of(owner: Device, device: Device) -> Device:
    """The device's back end and subgroup size, on the workers of `owner`, which reach the same driver."""
    return _sibling(device, device.backend, pool=owner._pool)


def simulated_subgroup_size(device: Device) -> int:
    return device._subgroup_size


def _sibling(device: Device, backend: str, size: int | None = None, pool: Pool | None = None) -> Device:
    """A Device for another back end or subgroup size. Unless `pool` is given, the two share workers."""
    made = object.__new__(Device)
    made._backend, made._pool = backend, pool or device._pool
    made._subgroup_size = int(size or device._subgroup_size)
    return made


def _require_valid(backend: object, name: object, subgroup_size: object) -> None:
    if backend not in (AUTO, *BACKENDS):
        raise UsageError(f"{backend!r} is not a back end; use {_CHOICES}")
    if not isinstance(name, str | None):
        raise UsageError(f"a device's name is a str, not {name!r}")
    if backend == SIMULATOR and (name or "").lower() not in _SIMULATOR_NAME:
        raise NoSuchDevice(f"no device has {name!r} in its name. There is: {_SIMULATOR_NAME}")
    if backend != SIMULATOR and subgroup_size is not None:
        raise UsageError(
            'only device("sim") takes a subgroup size; a real one runs Kernel(subgroup_size=...)'
        )
    if subgroup_size not in (None, *SUBGROUP_SIZES):
        sizes = ", ".join(map(str, SUBGROUP_SIZES))
        raise UsageError(f"the simulator's subgroup size is one of {sizes}, not {subgroup_size!r}")


_SIMULATOR = Device(SIMULATOR)
_shared: dict[tuple[str, str | None], Device] = {}  # by back end and name


def _shared_device(backend: str, name: str | None, subgroup_size: int | None = None) -> Device:
    """The device that all calls share under this name. Nothing is started."""
    if backend == SIMULATOR:
        return simulator_beside(_SIMULATOR, subgroup_size)
    return _shared.setdefault((backend, name), Device(backend, name))


def shared_direct_device() -> Device:
    """The best device through the back end that runs SPIR-V as it is. Nothing is started until it is used."""
    return _shared_device(DIRECT, None)


def direct_devices() -> list[Device]:
    """Every device that this back end reaches, the best first. There are none if there is no driver."""
    try:
        names = session_of(shared_direct_device()).worker.names
    except SetupError:
        return []
    best = shared_direct_device().name
    others = [_shared_device(DIRECT, name) for name in names if name != best]
    for one in others:
        one._pool.whole_name = True
    return [shared_direct_device(), *others]


@cache
def _opened(backend: str, name: str | None) -> Device:
    """Open a device and return the shared Device for its whole name, whichever part `name` is."""
    made = Device(backend, name)
    kept = _shared.setdefault((backend, made.name), made)
    if kept is not made:
        made.close()
    return kept


def device(backend: str = AUTO, name: str | None = None, *, subgroup_size: int | None = None) -> Device:
    """Open the best device whose name contains `name`: a GPU if there is one, or else lavapipe.

    Parameters
    ----------
    backend : str
        "vulkan" hands the exact SPIR-V to the driver, "wgpu" translates it first, and "sim" is the simulator.
        "auto" checks on wgpu where that is faithful and on vulkan otherwise, and times on vulkan.
    name : str, optional
        Part of the device's name, in any case.
    subgroup_size : int, optional
        For the simulator alone: a power of two from 4 to 128. The default is 32.

    Returns
    -------
    Device
        Calls that name the same device share its workers, and so what is uploaded.

    Raises
    ------
    UsageError
        If there is no such back end, or it takes no such subgroup size.
    SetupError
        If there is no driver, or no device has that name.

    Examples
    --------
    >>> vkkit.device("vulkan", "llvmpipe").info.kind
    'cpu'
    """
    _require_valid(backend, name, subgroup_size)
    return _shared_device(backend, name, subgroup_size) if backend == SIMULATOR else _opened(backend, name)


def devices() -> list[Device]:
    """List every device, once for each back end that reaches it.

    Returns
    -------
    list of Device
        The simulator is the last.

    Raises
    ------
    SetupError
        If there is no driver.

    Examples
    --------
    >>> vkkit.devices()[-1]
    vkkit.device('sim', subgroup_size=32)
    """
    found = []
    for backend in DRIVER_BACKENDS:
        with contextlib.suppress(SetupError):
            found += [_shared_device(backend, name) for name in session_of(device(backend)).worker.names]
    for one in found:
        one._pool.whole_name = True
    if not found:
        raise SetupError(" ".join(unusable_devices()) or f"found no device. {HOW_TO_INSTALL}")
    return [*found, _SIMULATOR]


def unusable_devices() -> list[str]:
    """A sentence on each device that the direct back end leaves out, or on why it reaches none."""
    try:
        return list(session_of(device(DIRECT)).worker.unusable)
    except SetupError as error:
        return [str(error)]


def each_once(backend: str) -> list[tuple[str, str]]:
    """The back end and the name of each device. "auto" takes the most exact back end that finds any."""
    own = Device(backend)
    try:
        chosen = next(choose(own, Abilities(exact=True)))
        names = [chosen.name] if chosen.abilities.observes else session_of(chosen).worker.names
        return [(chosen.backend, name) for name in names]
    finally:
        own.close()


DeviceLike = Device | DeviceInfo | str | None


def as_device(given: DeviceLike) -> Device:
    """What a verb's `device=` stands for. Text is a back end, or else a part of a device's name."""
    if isinstance(given, Device):
        return given
    if isinstance(given, DeviceInfo):
        size = given.subgroup_size if given.abilities.observes else None
        return device(given.backend, given.name, subgroup_size=size)
    if not given or not isinstance(given, str) or given in (AUTO, *BACKENDS):
        return device(given or AUTO)
    try:
        return device(AUTO, given)
    except NoSuchDevice as error:
        raise UsageError(f"{given!r} is not a back end ({_CHOICES}), and {error}") from None
