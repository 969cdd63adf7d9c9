"""Quantizers, and a real model's weights from a GGUF file."""

import gguf
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import vkkit
from vkkit import ops
from vkkit.ops.operands import BLOCKS, WEIGHTS

OUR_BITS = {"q2_k": 2, "q3_k": 3, "q4_k": 4, "q5_k": 5, "q6_k": 6, "iq4_nl": 4}


@pytest.mark.parametrize(("dtype", "bits"), OUR_BITS.items())
@pytest.mark.parametrize("scale", [1e-4, 1, 1e4])
def test_a_quantizer_is_as_good_as_its_bits(dtype, bits, scale):
    x = np.random.default_rng(0).uniform(-scale, scale, (64, 512))
    error = vkkit.quantize(x, dtype).numpy() - x
    step = 2 * scale / (2**bits - 1)
    # Rounding to even steps leaves step / sqrt(12). iq4_nl's are uneven, and wider at the ends.
    assert error.std() < 1.2 * step / 12**0.5
    assert np.abs(error).max() < 1.5 * step


@pytest.mark.parametrize("dtype", OUR_BITS)
def test_a_quantizer_takes_zeros_constants_and_nothing(dtype):
    x = np.repeat([[0.0], [3.0], [-3.0], [1e-30]], 256, axis=1)
    assert_allclose(vkkit.quantize(x, dtype).numpy(), x, rtol=2e-3, atol=1e-7)
    assert vkkit.quantize(np.ones((0, 256)), dtype).shape == (0, 256)


@pytest.mark.parametrize("dtype", [dtype for dtype in BLOCKS if dtype != "mxfp4"])
def test_a_scale_that_overflows_is_refused(dtype):
    with pytest.raises(vkkit.Error, match="would overflow"):
        vkkit.quantize(np.linspace(-1e12, 1e12, 256), dtype)


@pytest.mark.parametrize("dtype", BLOCKS)
def test_dequantize_equals_the_gguf_package_on_any_bytes(dtype):
    kind = gguf.GGMLQuantizationType[dtype.upper()]
    size, length = gguf.GGML_QUANT_SIZES[kind]
    blocks = np.random.default_rng(0).integers(0, 256, (2000, length), np.uint8)
    with np.errstate(all="ignore"):
        expected = gguf.dequantize(blocks, kind)
    # Vulkan need not preserve infinities, NaN or subnormal f32.
    usable = np.isfinite(expected) & ((expected == 0) | (np.abs(expected) >= 2.0**-123))
    assert usable.mean() > 0.9
    found = ops.dequantize(vkkit.Tensor.from_bytes(blocks, dtype, (2000, size)))
    assert_array_equal(found[usable], expected[usable])


def test_a_real_gguf_file_runs_without_conversion(tmp_path):
    real = vkkit.load("HuggingFaceTB/SmolLM2-135M-Instruct")["model.layers.0.mlp.down_proj.weight"].numpy()
    writer = gguf.GGUFWriter(tmp_path / "model.gguf", "llama")
    for dtype in WEIGHTS:
        kind = gguf.GGMLQuantizationType[dtype.upper()]
        if dtype in OUR_BITS:
            data = np.frombuffer(vkkit.quantize(real, dtype).tobytes(), np.uint8).reshape(len(real), -1)
        else:
            data = gguf.quantize(real, kind)
        writer.add_tensor(dtype, data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()

    x = np.random.default_rng(0).normal(size=(3, real.shape[1])).astype(np.float32)
    tensors = vkkit.load(tmp_path / "model.gguf")
    for stored in gguf.GGUFReader(tmp_path / "model.gguf").tensors:
        w = tensors[stored.name]
        assert w.dtype == stored.name
        assert w.tobytes() == stored.data.tobytes()
        expected = x.astype(np.float64) @ gguf.dequantize(stored.data, stored.tensor_type).T
        assert_allclose(ops.mul_mat_vec(w, x), expected, atol=1e-4)
        assert np.corrcoef(expected.ravel(), (x @ real.T).ravel())[0, 1] > 0.9
