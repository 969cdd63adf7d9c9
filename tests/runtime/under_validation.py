"""A pytest plugin that puts every direct Vulkan worker under the Khronos validation layer.

    ./dev test -p runtime.under_validation

The layer checks our use of the API, synchronisation included. A test fails if it complains meanwhile.
Workers that a test has put under the layer itself, to check a shader, are left as they are.
"""

from dataclasses import replace

import pytest

from vkkit.runtime.process import Worker

# Layer 1.4.341 takes a buffer that only coopMatStore touches for an image in a layout transition, and reports
# a hazard. With the same barriers and one plain store more, it is silent.
FALSE_ALARM = "but layout transition does"

complaints = []
calls = []


def watch(patch):
    start, call = Worker.__init__, Worker.call

    def started(worker, settings):
        worker.watched = settings.backend == "vulkan" and settings.layer is None
        with pytest.MonkeyPatch.context() as environment:
            if worker.watched:
                environment.setenv("VK_LAYER_VALIDATE_SYNC", "1")
                environment.setenv("VK_LAYER_SYNCVAL_SHADER_ACCESSES_HEURISTIC", "1")
            start(worker, replace(settings, layer="api") if worker.watched else settings)

    def called(worker, method, *arguments, **options):
        try:
            return call(worker, method, *arguments, **options)
        finally:
            if worker.watched:
                calls.append(method)
                said = (text for kind, text in worker.messages if kind == "validation")
                complaints.extend(text for text in said if FALSE_ALARM not in text)
                worker.messages.clear()

    patch.setattr(Worker, "__init__", started)
    patch.setattr(Worker, "call", called)


def pytest_configure(config):
    watch(patch := pytest.MonkeyPatch())
    config.add_cleanup(patch.undo)


@pytest.fixture(autouse=True)
def _no_complaints():
    yield
    heard, complaints[:] = list(complaints), []
    assert not heard, heard[0]


def pytest_terminal_summary(terminalreporter):
    counts = ", ".join(f"{calls.count(method):,} {method}" for method in ("open", "prepare", "submit"))
    terminalreporter.write_line(f"calls under the validation layer: {counts}")
