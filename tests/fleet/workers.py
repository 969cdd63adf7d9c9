"""A Dask cluster on loopback, whose workers are processes that a test may kill."""

import contextlib
import os
import socket
import subprocess
import sys
import threading

from distributed import Client, LocalCluster


class Cluster:
    def __init__(self, client, home):
        self.client, self.address, self._home = client, client.scheduler.address, home
        self.processes = {}

    def start(self, *names, **environment):
        """Each has an empty folder and a cache of its own, and its name in the variable WORKER."""
        for name in names:
            (folder := self._home / name).mkdir(exist_ok=True)
            command = [sys.executable, "-m", "distributed.cli.dask_worker", self.address, "--name", name]
            command += ["--no-nanny", "--nthreads=1", "--host=127.0.0.1", "--dashboard-address=127.0.0.1:0"]
            own = {"WORKER": name, "VKKIT_CACHE_DIR": str(folder / "cache"), **environment}
            with (folder / "log").open("w") as log:
                self.processes[name] = subprocess.Popen(
                    [*command, "--no-dashboard"], cwd=folder, env=os.environ | own, stderr=log
                )
        self.client.wait_for_workers(len(self.processes), 120)

    def address_of(self, name):
        listed = self.client.scheduler_info(n_workers=-1)["workers"]
        return next(address for address, facts in listed.items() if facts["name"] == name)

    def kill(self, name):
        process = self.processes.pop(name)
        process.kill()
        process.wait()


@contextlib.contextmanager
def cluster(home):
    local = LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0", silence_logs=50)
    with local, Client(local, set_as_default=False) as client:
        made = Cluster(client, home)
        try:
            yield made
        finally:
            for name in list(made.processes):
                made.kill(name)


class Meter:
    """Stands between a client and its scheduler, and counts the bytes that go each way."""

    def __init__(self, address):
        self._target = "127.0.0.1", int(address.rpartition(":")[2])
        self._server = socket.create_server(("127.0.0.1", 0))
        self.address = f"tcp://127.0.0.1:{self._server.getsockname()[1]}"
        self.sent, self.received = [], []
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                near, far = self._server.accept()[0], socket.create_connection(self._target)
                for way in ((near, far, self.sent), (far, near, self.received)):
                    threading.Thread(target=self._copy, args=way, daemon=True).start()

    def _copy(self, source, target, sizes):
        with source, contextlib.suppress(OSError):
            while data := source.recv(1 << 20):
                sizes.append(len(data))
                target.sendall(data)
            target.shutdown(socket.SHUT_RDWR)

    def close(self):
        self._server.shutdown(socket.SHUT_RDWR)
        self._server.close()
