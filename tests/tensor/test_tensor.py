import gc
import pickle
from types import SimpleNamespace

import gguf
import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import basic_indices
from samples import passes, scale

import vkkit
from vkkit import Case, Tensor

X = np.arange(120, dtype="f4").reshape(4, 5, 6)
WEIGHTS = np.random.default_rng(0).normal(size=(6, 128)).astype("f4")


@given(basic_indices(X.shape, allow_newaxis=True), st.permutations(range(3)))
def test_slices_and_transposes_mean_what_numpys_do(index, order):
    tensor, array = vkkit.view(X).transpose(order), X.transpose(order)
    try:
        wanted = np.asarray(array[index])
    except IndexError:
        wanted = None
    if wanted is None or any(s < 0 and n > 1 for s, n in zip(wanted.strides, wanted.shape, strict=True)):
        with pytest.raises(vkkit.Error):
            tensor[index]
        return
    part = tensor[index]
    assert part.shape == wanted.shape and part.tobytes() == wanted.tobytes() == part.copy().tobytes()
    np.testing.assert_array_equal(part, wanted)


def test_a_view_keeps_strides_offset_and_its_base_alive():
    tensor = vkkit.view(X.copy()[1:, ::2, 3].T)
    gc.collect()
    assert (tensor.shape, tensor.strides, tensor.offset) == ((3, 3), (12, 30), 33)
    np.testing.assert_array_equal(tensor.numpy(), X[1:, ::2, 3].T)


def test_numpy_gives_a_copy():
    array = X.copy()
    vkkit.view(array).numpy()[:] = 0
    np.testing.assert_array_equal(array, X)


@pytest.mark.parametrize("name", ["q4_0", "q5_1", "q8_0", "bf16"])
def test_quantized_tensors_agree_with_the_gguf_package(name):
    kind = gguf.GGMLQuantizationType[name.upper()]
    blocks = gguf.quantize(WEIGHTS, kind)
    tensor = vkkit.quantize(WEIGHTS, name)
    assert tensor.tobytes() == blocks.tobytes() and tensor.nbytes == blocks.nbytes
    np.testing.assert_array_equal(tensor[1::2, 32:96], gguf.dequantize(blocks, kind)[1::2, 32:96])
    assert pickle.loads(pickle.dumps(tensor)).dtype.block_bytes == tensor.dtype.block_bytes


@pytest.mark.parametrize(
    ("spelling", "name"),
    [("i8", "i8"), ("int8", "i8"), (np.float16, "f16"), (ml_dtypes.bfloat16, "bf16"), ("Q4_K", "q4_k")],
)
def test_types_have_one_name(spelling, name):
    assert vkkit.empty(256, spelling).dtype == name


WRONG = {
    "split block": (lambda: vkkit.quantize(WEIGHTS, "q4_0")[:, 16:48], "whole blocks"),
    "transposed blocks": (lambda: vkkit.quantize(WEIGHTS, "q4_0").transpose(), "whole blocks"),
    "short row": (lambda: vkkit.quantize(np.ones(33), "q8_0"), "whole blocks"),
    "no type": (lambda: vkkit.quantize(WEIGHTS, None), "type is needed"),
    "unknown type": (lambda: vkkit.empty(4, "q9_9"), "not a tensor type"),
    "few bytes": (lambda: Tensor.from_bytes(bytes(7), "f32", 2), "takes 8 bytes"),
    "many bytes": (lambda: Tensor.from_bytes(bytes(12), "f32", 2), "takes 8 bytes"),
    "far stride": (lambda: Tensor.from_bytes(bytes(12), "f32", 2, strides=[3]), "takes 16 bytes"),
    "float stride": (lambda: Tensor.from_bytes(bytes(12), "f32", 2, strides=[1.5]), "integers"),
    "text": (lambda: Tensor.from_bytes("abcd", "f32", 1), "takes bytes"),
    "negative size": (lambda: vkkit.empty((2, -1)), "negative"),
    "reversed": (lambda: vkkit.view(X[::-1]), "reversed"),
    "complex": (lambda: vkkit.view(X * 1j), "real numbers"),
    "mask": (lambda: vkkit.view(X)[True], "integers and slices"),
    "float slice": (lambda: vkkit.view(X)[0.5:], "integers"),
    "zero step": (lambda: vkkit.view(X)[::0], "zero"),
    "past the end": (lambda: vkkit.view(X)[4], "out of bounds"),
    "no axes": (lambda: list(vkkit.view(X)[0, 0, 0]), "no axes"),
}


@pytest.mark.parametrize("name", WRONG)
def test_a_wrong_call_says_why(name):
    call, message = WRONG[name]
    with pytest.raises(vkkit.Error, match=message):
        call()


class TorchLike:
    """As much of torch.Tensor as vkkit may use, with its refusals. torch itself is no dependency."""

    def __init__(self, array, place="cpu", requires_grad=True):
        self._array, self.requires_grad = array, requires_grad
        self.device, self.dtype = SimpleNamespace(type=place), f"torch.{array.dtype.name}"

    def detach(self):
        return TorchLike(self._array, self.device.type, False)

    def numpy(self):
        if self.requires_grad or self._array.dtype.kind not in "fiu":
            raise TypeError("Got unsupported ScalarType")
        return self._array

    def __array__(self, dtype=None, copy=None):
        return self.numpy()

    def view(self, dtype):
        return TorchLike(self._array.view(dtype.removeprefix("torch.")), requires_grad=False)

    def new_empty(self, size):
        return TorchLike(np.empty(size, self._array.dtype))

    def short(self):
        return TorchLike(self._array.astype("i2"))


def test_torch_tensors_are_arguments_and_references(device):
    case = Case(src=TorchLike(X), n=X.size, k=2).expect(dst=TorchLike(2 * X))
    passes(vkkit.check(scale(), case, device=device))


def test_a_torch_view_of_bfloat16_keeps_its_layout():
    tensor = vkkit.view(TorchLike(X.astype(ml_dtypes.bfloat16)[1, :, 2]))
    assert (tensor.dtype, tensor.strides, tensor.offset) == ("bf16", (6,), 32)
    np.testing.assert_array_equal(tensor, X[1, :, 2])


def test_torch_tensors_that_cannot_be_read_say_so():
    with pytest.raises(vkkit.Error, match=r"pass it as tensor\.cpu\(\)"):
        Case(src=TorchLike(X, "cuda"))
    with pytest.raises(vkkit.Error, match="src cannot be read as an array"):
        Case(src=TorchLike(X.astype(ml_dtypes.float8_e4m3fn)))
