"""Working on a checkout of ggml or llama.cpp."""

from vkkit.ggml.checkout import Checkout
from vkkit.ggml.host import InterfaceError
from vkkit.ggml.op import GgmlOp
from vkkit.ggml.peers import read_perf

__all__ = ["Checkout", "GgmlOp", "InterfaceError", "read_perf"]
