"""The task that runs on a Dask worker."""

from __future__ import annotations

import traceback
from typing import Any

import cloudpickle
import distributed

from vkkit.errors import Error
from vkkit.fleet.member import Lost
from vkkit.fleet.parcel import release, unpack
from vkkit.fleet.station import Order, attend, list_devices
from vkkit.tensor.types import Bytes


def serve(wanted_release: str, request: bytes, *pieces: Bytes) -> bytes | str:
    """The pickle of the answer or of the exception; or this worker's release, if it is not the one wanted.

    Other releases call this by name. So its name, its first parameter and that refusal must never change.
    """
    if release() != wanted_release:
        return release()
    worker = distributed.get_worker()
    task = worker.state.tasks[worker.get_current_task()]
    distributed.secede()  # it mostly waits for a device, and must not keep the worker's others idle
    answer: Any
    try:
        asked = cloudpickle.loads(request)
        if isinstance(asked, Order):
            answer = attend(asked, unpack(pieces), lambda: task.state == "cancelled")
        else:
            answer = list_devices(*asked)
    except (Error, Lost) as error:
        answer = error
    except (Exception, SystemExit) as error:  # from the user's code; its class may not exist on the client
        answer = Error(traceback.format_exception_only(error)[0].strip())
    return bytes(cloudpickle.dumps(answer))
