"""The back end that goes through wgpu."""

from vkkit.runtime.webgpu.declarations import import_wgpu_native

import_wgpu_native()  # before any module of this package imports wgpu
