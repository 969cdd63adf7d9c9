"""A recording's file: a zip with no code but the recorded SPIR-V. docs/recording.md lists its entries."""

from __future__ import annotations

import contextlib
import json
import struct
import threading
import zipfile
import zlib
from bisect import bisect_right
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import cattrs

from vkkit import host
from vkkit.errors import FileError
from vkkit.forks import delaying_forks
from vkkit.model.settings import MAX_SPIRV_BYTES
from vkkit.recording.pages import FILE_VERSION, PAGE_ROWS, Page, parse_page
from vkkit.recording.pipelines import RecordedPipeline, digest
from vkkit.recording.profile import Profiler
from vkkit.recording.sources import Sources
from vkkit.recording.views import RecordedView
from vkkit.recording.wire import Flag
from vkkit.runtime.description import DeviceInfo
from vkkit.storage.results import converter_for
from vkkit.storage.schema import DEVICE, PIPELINE, VIEW
from vkkit.storage.version import decoding, require_known_version

SUFFIX = ".vkrec"
_FORMAT = "vkkit.RecordingFile"
_CONTENTS = "recording.json"
_MAX_CONTENTS_BYTES = _MAX_PAGE_BYTES = 256 << 20
_SAMPLE_BYTES = 1 << 14
_PAGES_HELD = 4
_ZIP_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    struct.error,
    RuntimeError,
    cattrs.BaseValidationError,
)


def is_archive(path: Path) -> bool:
    """Whether the file is meant as a recording, whole or not. A pipe is not read."""
    with contextlib.suppress(OSError, ValueError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(2) == b"PK" or path.suffix.lower() == SUFFIX
    return False


class ArchiveWriter:
    """Tensors may come at any time. Then come the pages, in order, and last `finish`."""

    def __init__(self, file: zipfile.ZipFile) -> None:
        self._file = file
        self._tensors: set[str] = set()
        self._page_starts: list[int] = []
        self.tensor_bytes = 0

    def add_tensor(self, data: memoryview) -> tuple[str, int]:
        """The digest under which the bytes are stored, and by how much that has grown the file."""
        name = digest(data)
        if name in self._tensors:
            return name, 0
        self._tensors.add(name)
        # Weights do not shrink, and trying would take longer than all the rest.
        step = max(len(data) // 4, _SAMPLE_BYTES)
        sample = b"".join(data[at : at + _SAMPLE_BYTES] for at in range(0, len(data), step))
        shrinks = len(zlib.compress(sample, 1)) < len(sample) // 4
        before = self._file.start_dir
        self._write(f"tensors/{name}", data, shrinks)
        self.tensor_bytes += len(data)
        return name, self._file.start_dir - before + 100  # and its line in the zip's directory

    def _write(self, name: str, data: Any, compress: bool = True) -> None:
        method = zipfile.ZIP_DEFLATED if compress else zipfile.ZIP_STORED
        self._file.writestr(zipfile.ZipInfo(name), data, method, 1)

    def add_pages(self, pages: Iterable[Page], profiler: Profiler) -> None:
        for whole in pages:
            for start in range(0, len(whole.rows), PAGE_ROWS):
                page = whole.part(start, start + PAGE_ROWS)
                self._write(f"pages/{len(self._page_starts)}", bytes(page))
                self._page_starts.append(profiler.count)
                profiler.add(page)

    def finish(
        self,
        summary: Mapping[str, Any],
        devices: Sequence[DeviceInfo],
        pipelines: Sequence[RecordedPipeline],
        modules: Mapping[str, bytes],
        views: Sequence[RecordedView],
        refusals: Sequence[str],
    ) -> None:
        for name in dict.fromkeys(pipeline.module for pipeline in pipelines if pipeline.module):
            self._write(f"modules/{name}.spv", modules[name])
        contents = {
            "format": _FORMAT,
            "version": FILE_VERSION,
            "summary": summary,
            "devices": [converter_for(DeviceInfo, DEVICE).unstructure(one) for one in devices],
            "pipelines": [converter_for(RecordedPipeline, PIPELINE).unstructure(one) for one in pipelines],
            "views": [converter_for(RecordedView, VIEW).unstructure(one) for one in views],
            "refusals": refusals,
            "page_starts": self._page_starts,
        }
        self._write(_CONTENTS, json.dumps(contents))


class Archive:
    """An open recording. It stays readable if its file is renamed or replaced."""

    def __init__(self, path: Path, identity: str | None = None) -> None:
        self.path = path.absolute()
        self.sources = Sources()  # those that the caller has named. The file itself never adds one.
        self._lock, self._pages = threading.Lock(), OrderedDict[int, Page]()
        with self.reading():
            try:
                self._file = zipfile.ZipFile(path)
            except zipfile.BadZipFile:
                raise FileError(
                    f"{path} is cut off, or is not a recording: it has no list of contents"
                ) from None
            if _CONTENTS not in self._file.NameToInfo:
                raise FileError(f"{path} is not a recording that vkkit made")
            text = self._entry(_CONTENTS, _MAX_CONTENTS_BYTES)
            contents, self._identity = json.loads(text), digest(text)
            if contents["format"] != _FORMAT:
                raise FileError(f"{path} is not a recording that vkkit made")
            if identity not in (None, self._identity):
                raise FileError(f"{path} has been replaced by another recording")
            require_known_version(contents, path, FILE_VERSION)
            self._file_version: int = contents["version"]
            self.summary: dict[str, Any] = contents["summary"]
            self.devices = converter_for(DeviceInfo, DEVICE).structure(contents["devices"], list[DeviceInfo])
            converter = converter_for(RecordedPipeline, PIPELINE)
            self.pipelines = converter.structure(contents["pipelines"], list[RecordedPipeline])
            converter = converter_for(RecordedView, VIEW)
            self.views = converter.structure(contents.get("views", []), list[RecordedView])
            self.refusals = [str(one) for one in contents.get("refusals", [])]
            self.page_starts = [int(start) for start in contents["page_starts"]]

    def __reduce__(self) -> tuple[Any, ...]:
        return Archive, (self.path, self._identity), {"sources": self.sources, "pipelines": self.pipelines}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Archive) and other._identity == self._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    def with_sources(self, sources: Sources, pipelines: list[RecordedPipeline]) -> Archive:
        """The same open file, with these sources, and its pipelines as they name them."""
        made = object.__new__(Archive)
        vars(made).update(vars(self), sources=sources, pipelines=pipelines)
        return made

    def reading(self) -> contextlib.AbstractContextManager[None]:
        """Turn whatever damage causes inside the block into a FileError."""
        return decoding(self.path, "recording", *_ZIP_ERRORS)

    def _entry(self, name: str, limit: int) -> bytes:
        with self.reading():
            if (size := self._file.getinfo(name).file_size) > limit:
                raise FileError(
                    f"{self.path} is damaged or too large: {name} has {size:,} bytes, over {limit:,}"
                )
            with delaying_forks(), self._file.open(name) as entry:
                return entry.read(size)  # this checks the entry's CRC

    def module(self, name: str) -> bytes:
        return self._entry(f"modules/{name}.spv", MAX_SPIRV_BYTES)

    def tensor(self, name: str, size: int) -> bytes:
        data = self._entry(f"tensors/{name}", min(size, host.memory_bytes()))
        if len(data) != size:
            raise FileError(f"{self.path} is damaged: a tensor has {len(data):,} bytes, not {size:,}")
        return data

    def page(self, number: int) -> Page:
        with delaying_forks(), self._lock:
            page = self._pages.get(number)
        if page is None:
            with self.reading():
                page = parse_page(self._entry(f"pages/{number}", _MAX_PAGE_BYTES), self._file_version)
                if (page.rows["pipeline"][page.dispatch_rows] >= len(self.pipelines)).any():
                    raise ValueError("a dispatch has a pipeline that is not listed")
                if (page.ranges["view"] > len(self.views)).any():
                    raise ValueError("a dispatch has a view that is not listed")
                if (page.rows["flags"] // Flag.FIRST_REFUSAL > len(self.refusals)).any():
                    raise ValueError("a dispatch has a refusal that is not listed")
            with delaying_forks(), self._lock:
                self._pages[number] = page
                while len(self._pages) > _PAGES_HELD:
                    self._pages.popitem(last=False)
        return page

    def pages(self, start: int = 0) -> Iterator[tuple[int, Page]]:
        """The pages from the one that has dispatch `start`, each with the index of its first dispatch."""
        for number in range(max(bisect_right(self.page_starts, start) - 1, 0), len(self.page_starts)):
            yield self.page_starts[number], self.page(number)

    def find(self, index: int) -> tuple[Page, int]:
        """The page that has this dispatch, and the position of its row."""
        with self.reading():
            first, page = next(self.pages(index), (0, None))
            if page is None:
                raise ValueError("its table of dispatches is missing")
            return page, int(page.dispatch_rows[index - first])
