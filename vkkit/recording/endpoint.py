"""Where the layer connects: a Unix socket, or on Windows a named pipe. Only this user can, from this machine.

`Endpoint.stop` wakes every thread that waits. `accept` then gives None, and a connection ends after the bytes
that had arrived by then. A connection whose program has gone ends likewise, or raises ConnectionError.
"""

from __future__ import annotations

import io
import sys
from typing import Any

if sys.platform == "win32":
    import _winapi
    import contextlib
    import ctypes
    import secrets

    _BUFFER_BYTES = 4 << 20
    _REJECT_REMOTE_CLIENTS = 8
    _ONLY_THE_OWNER = "D:P(A;;GA;;;OW)"  # a security descriptor: all access for the owner, and none inherited
    _kernel, _security = (ctypes.WinDLL(name, use_last_error=True) for name in ("kernel32", "advapi32"))
    _kernel.CreateEventW.restype = ctypes.c_void_p

    class _SecurityAttributes(ctypes.Structure):
        _fields_ = (("size", ctypes.c_ulong), ("descriptor", ctypes.c_void_p), ("inherit", ctypes.c_int))

    def _completes(operation: Any, stopped: int) -> bool:
        """Wait for an overlapped operation. It is cancelled if the event `stopped` comes first."""
        if _winapi.WaitForMultipleObjects([operation.event, stopped], False, _winapi.INFINITE):
            operation.cancel()
        return bool(operation.GetOverlappedResult(True)[1] != _winapi.ERROR_OPERATION_ABORTED)

    class _PipeConnection(io.RawIOBase):
        def __init__(self, pipe: int, stopped: int) -> None:
            self._pipe, self._stopped = pipe, stopped
            self._left: int | None = None  # the bytes that may still be read, once the endpoint has stopped

        def readable(self) -> bool:
            return True

        def readinto(self, buffer: Any) -> int:
            data = b""
            while not data and self._left != 0:
                if self._left is None and _winapi.WaitForSingleObject(self._stopped, 0) == 0:
                    self._left = int(_winapi.PeekNamedPipe(self._pipe)[0])
                    continue
                size = min(len(buffer), self._left or _BUFFER_BYTES)
                reading, _ = _winapi.ReadFile(self._pipe, size, overlapped=True)
                _completes(reading, self._stopped)
                data = reading.getbuffer() or b""
                if self._left is not None:
                    self._left = self._left - len(data) if data else 0
            buffer[: len(data)] = data
            return len(data)

        def send(self, data: bytes) -> None:
            if not _completes(_winapi.WriteFile(self._pipe, data, overlapped=True)[0], self._stopped):
                raise BrokenPipeError

        def close(self) -> None:
            if not self.closed:
                _winapi.CloseHandle(self._pipe)
            super().close()

    class _PipeEndpoint:
        def __init__(self) -> None:
            self.address = rf"\\.\pipe\vkkit-{secrets.token_hex(16)}"
            self._stopped: int = _kernel.CreateEventW(None, True, False, None)
            self._waiting = self._new_pipe(_winapi.FILE_FLAG_FIRST_PIPE_INSTANCE)

        def _new_pipe(self, flags: int = 0) -> int:
            descriptor = ctypes.c_void_p()
            parse = _security.ConvertStringSecurityDescriptorToSecurityDescriptorW
            if not parse(_ONLY_THE_OWNER, 1, ctypes.byref(descriptor), None):
                raise ctypes.WinError(ctypes.get_last_error())
            attributes = _SecurityAttributes(ctypes.sizeof(_SecurityAttributes), descriptor, False)
            try:
                return _winapi.CreateNamedPipe(
                    self.address,
                    _winapi.PIPE_ACCESS_DUPLEX | _winapi.FILE_FLAG_OVERLAPPED | flags,
                    _REJECT_REMOTE_CLIENTS,
                    _winapi.PIPE_UNLIMITED_INSTANCES,
                    _BUFFER_BYTES,
                    _BUFFER_BYTES,
                    0,
                    ctypes.addressof(attributes),
                )
            finally:
                _kernel.LocalFree(descriptor)

        def accept(self) -> _PipeConnection | None:
            with contextlib.suppress(BrokenPipeError):  # a program has come and gone, and reading will say so
                if not _completes(_winapi.ConnectNamedPipe(self._waiting, overlapped=True), self._stopped):
                    return None
            pipe, self._waiting = self._waiting, self._new_pipe()
            return _PipeConnection(pipe, self._stopped)

        def stop(self) -> None:
            _kernel.SetEvent(ctypes.c_void_p(self._stopped))

        def close(self) -> None:
            _winapi.CloseHandle(self._waiting)
            _winapi.CloseHandle(self._stopped)

    Connection = _PipeConnection
    Endpoint = _PipeEndpoint

else:
    import fcntl
    import os
    import select
    import socket
    import tempfile
    import termios

    _MAX_FOLDER_BYTES = 80  # a socket's whole path may have 103 on macOS, and 107 on Linux

    def _stops_first(own: socket.socket, stopped: socket.socket) -> bool:
        """Wait until either can be read. macOS's `shutdown` would wake no `accept`, and drop unread bytes."""
        both = select.poll()
        both.register(own, select.POLLIN)
        both.register(stopped, select.POLLIN)
        return stopped.fileno() in dict(both.poll())

    class _SocketConnection(io.RawIOBase):
        def __init__(self, own: socket.socket, stopped: socket.socket) -> None:
            self._socket, self._stopped = own, stopped
            self._left: int | None = None  # the bytes that may still be read, once the endpoint has stopped

        def readable(self) -> bool:
            return True

        def readinto(self, buffer: Any) -> int:
            if self._left is None:
                if not _stops_first(self._socket, self._stopped):
                    return self._socket.recv_into(buffer)
                self._left = int.from_bytes(
                    fcntl.ioctl(self._socket, termios.FIONREAD, bytes(4)), sys.byteorder
                )
            count = self._socket.recv_into(buffer, min(len(buffer), self._left)) if self._left else 0
            self._left -= count
            return count

        def send(self, data: bytes) -> None:
            self._socket.sendall(data)

        def close(self) -> None:
            self._socket.close()
            super().close()

    class _SocketEndpoint:
        def __init__(self) -> None:
            short = None if len(os.fsencode(tempfile.gettempdir())) < _MAX_FOLDER_BYTES else "/tmp"
            self._folder = tempfile.TemporaryDirectory(prefix="vkkit-", dir=short)  # closed to other users
            self.address = os.path.join(self._folder.name, "socket")
            self._stopped, self._stopper = socket.socketpair()
            self._socket = socket.socket(socket.AF_UNIX)
            self._socket.bind(self.address)
            self._socket.listen(128)

        def accept(self) -> _SocketConnection | None:
            if _stops_first(self._socket, self._stopped):
                return None
            return _SocketConnection(self._socket.accept()[0], self._stopped)

        def stop(self) -> None:
            self._stopper.send(b"\0")  # never read, so it wakes every thread

        def close(self) -> None:
            for one in (self._socket, self._stopped, self._stopper):
                one.close()
            self._folder.cleanup()

    Connection = _SocketConnection
    Endpoint = _SocketEndpoint
