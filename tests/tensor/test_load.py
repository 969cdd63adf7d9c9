"""Files are written here by each format's own library, or byte by byte from its specification."""

import json
import os
import random
import struct
import subprocess
import sys
import tracemalloc
import zipfile

import gguf
import ml_dtypes
import numpy as np
import psutil
import pytest
from safetensors.numpy import save_file

import vkkit

X = np.arange(24).reshape(2, 3, 4)
TYPES = {
    "f64": "f8", "f32": "f4", "f16": "f2", "i8": "i1", "i16": "i2", "i32": "i4", "i64": "i8",
    "u8": "u1", "u16": "u2", "u32": "u4", "u64": "u8",
}  # fmt: skip
ODD = {"scalar": np.array(2.5, "f4"), "empty": np.zeros((0, 3), "f4"), "mask": np.array([True, False])}


def holds(tensor, array):
    np.testing.assert_array_equal(tensor.numpy(), array)
    return tensor.shape == array.shape


def write_gguf(path, tensors, alignment=None, **settings):
    writer = gguf.GGUFWriter(path, "llama", **settings)
    writer.add_token_list(["a", "é", "long" * 9])
    writer.add_array("nested", [[1, 2], [3]])
    writer.add_float32("float", 0.5)
    if alignment:
        writer.add_custom_alignment(alignment)
    for name, value in tensors.items():
        array, kind = value if isinstance(value, tuple) else (value, None)
        writer.add_tensor(name, array, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


WRITERS = {
    ".npy": lambda path, tensors: np.save(path, tensors["x"]),
    ".npz": lambda path, tensors: np.savez(path, **tensors),
    ".safetensors": lambda path, tensors: save_file(tensors, path, metadata={"format": "pt"}),
    ".gguf": write_gguf,
}


@pytest.fixture(params=WRITERS)
def path(request, tmp_path):
    made = tmp_path / "mes modèles" / f"x{request.param}"
    made.parent.mkdir()
    WRITERS[request.param](made, {"x": X.astype("f4")})
    return made


def test_a_file_or_its_folder_is_a_mapping(path):
    for tensors in (
        vkkit.load(path),
        vkkit.load(str(path.parent)),
        vkkit.load(path.parent, filename=path.name),
    ):
        assert list(tensors) == ["x"] and "x" in tensors and tensors.get("y") is None
        assert holds(tensors["x"], X) and tensors["x"].dtype == "f32"


@pytest.mark.parametrize("suffix", [".npz", ".safetensors"])
def test_every_plain_type_and_odd_shape(tmp_path, suffix):
    arrays = {name: X.astype(code) for name, code in TYPES.items()} | ODD
    WRITERS[suffix](tmp_path / f"all{suffix}", arrays)
    tensors = vkkit.load(tmp_path / f"all{suffix}")
    assert all(holds(tensors[name], array) for name, array in arrays.items())
    assert [tensors[name].dtype for name in TYPES] == list(TYPES)


@pytest.mark.parametrize(
    "array", [np.asfortranarray(X, "f4"), X.astype(">f4"), np.asfortranarray(X, ">i2"), *ODD.values()]
)
def test_npy_in_any_order_gives_row_major_little_endian_bytes(tmp_path, array):
    np.save(tmp_path / "x.npy", array)
    np.savez_compressed(tmp_path / "x.npz", x=array)
    for name in ("x.npy", "x.npz"):
        tensor = vkkit.load(tmp_path / name)["x"]
        assert holds(tensor, array)
        assert tensor.tobytes() == array.astype(array.dtype.newbyteorder("<")).tobytes("C")


def test_bfloat16_keeps_its_bits_and_an_unknown_type_spoils_only_itself(tmp_path):
    arrays = {"w": X.astype(ml_dtypes.bfloat16), "fp8": X.astype(ml_dtypes.float8_e4m3fn)}
    save_file(arrays, tmp_path / "w.safetensors")
    tensors = vkkit.load(tmp_path / "w.safetensors")
    assert tensors["w"].dtype == "bf16" and holds(tensors["w"], X)
    with pytest.raises(vkkit.Error, match=r"fp8 from .* f8_e4m3 is not a tensor type"):
        tensors["fp8"]


@pytest.mark.parametrize("alignment", [None, 256])
def test_gguf_agrees_with_the_gguf_package(tmp_path, alignment):
    values = np.random.default_rng(0).normal(size=(2, 3, 64)).astype("f4")
    kinds = [gguf.GGMLQuantizationType[name] for name in ("F16", "BF16", "Q4_0", "Q8_0", "MXFP4")]
    tensors = {kind.name: (gguf.quantize(values, kind), kind) for kind in kinds}
    write_gguf(tmp_path / "m.gguf", tensors | {"empty": ODD["empty"], "scalar": ODD["scalar"]}, alignment)
    loaded = vkkit.load(tmp_path / "m.gguf")
    for name, (data, kind) in tensors.items():
        assert loaded[name].dtype == name.lower() and loaded[name].tobytes() == data.tobytes()
        assert holds(loaded[name], gguf.dequantize(data, kind))
    assert holds(loaded["empty"], ODD["empty"]) and holds(loaded["scalar"], ODD["scalar"])


def test_a_q8_1_block_has_ggmls_36_bytes(tmp_path):
    blocks = np.arange(8 * 36).astype("u1")  # they end the file, with no padding
    header = b"GGUF" + struct.pack(
        "<IQQQ1sIQQIQ", 3, 1, 0, 1, b"w", 2, 64, 4, gguf.GGMLQuantizationType.Q8_1, 0
    )
    (tmp_path / "m.gguf").write_bytes(header.ljust(96, b"\0") + blocks.tobytes())
    tensor = vkkit.load(tmp_path / "m.gguf")["w"]
    assert (tensor.dtype, tensor.shape, tensor.tobytes()) == ("q8_1", (4, 64), blocks.tobytes())
    vkkit.testing.save_case(vkkit.Case(w=tensor, room=vkkit.empty(32, "q8_1")), tmp_path / "case")
    w, room = vkkit.testing.load_case(tmp_path / "case").arguments.values()
    assert (w.dtype, w[1].tobytes(), room.nbytes) == ("q8_1", blocks[72:144].tobytes(), 36)


def test_big_endian_gguf(tmp_path):
    blocks = np.zeros((1, 34), "u1"), gguf.GGMLQuantizationType.Q8_0
    tensors = {"f32": X.astype("f4"), "f16": X.astype("f2"), "blocks": blocks}
    write_gguf(tmp_path / "m.gguf", tensors, endianess=gguf.GGUFEndian.BIG)
    loaded = vkkit.load(tmp_path / "m.gguf")
    assert holds(loaded["f32"], X) and holds(loaded["f16"], X)
    with pytest.raises(vkkit.Error, match="big-endian; gguf-convert-endian"):
        loaded["blocks"]


def test_a_split_gguf_model(tmp_path):
    write_gguf(tmp_path / "m.gguf", {f"w{i}": (X + i).astype("f4") for i in range(5)}, split_max_tensors=2)
    first, second, third = sorted(tmp_path.iterdir())
    for tensors in (vkkit.load(first), vkkit.load(tmp_path)):
        assert len(tensors) == 5 and all(holds(tensors[f"w{i}"], X + i) for i in range(5))
    assert list(vkkit.load(third)) == ["w4"]
    second.unlink()
    with pytest.raises(vkkit.Error, match=f"{second.name} is missing"):
        vkkit.load(first)
    assert list(vkkit.load(tmp_path, filename=first.name)) == ["w0", "w1"]


def write_shards(folder):
    folder.mkdir(parents=True, exist_ok=True)
    for i, name in enumerate("ab"):
        save_file({name: X + i}, folder / f"part{i}.safetensors")
    places = {
        "a": "part0.safetensors",
        "b": "part1.safetensors",
        "c": "gone.safetensors",
        "d": "part0.safetensors",
    }
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}), "utf-8-sig")


def test_safetensors_shards_open_as_they_are_needed(tmp_path):
    write_shards(tmp_path)
    tensors = vkkit.load(tmp_path)
    assert holds(tensors["a"], X) and holds(tensors["b"], X + 1)
    for name, message in (
        ("c", r"no file .*gone\.safetensors"),
        ("d", "part0.safetensors, which does not have"),
    ):
        with pytest.raises(vkkit.Error, match=message):
            tensors[name]


def test_a_model_by_name_comes_from_the_hubs_cache(tmp_path):
    repository = tmp_path / "hub/models--someone--small"
    write_shards(repository / "snapshots" / ("0" * 40))
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text("0" * 40)
    script = "import vkkit; print(vkkit.load('someone/small')['b'].numpy().sum()); vkkit.load('data/weights')"
    offline = os.environ | {"HF_HUB_CACHE": str(tmp_path / "hub"), "HF_HUB_OFFLINE": "1"}
    done = subprocess.run([sys.executable, "-c", script], env=offline, capture_output=True, text=True)
    assert int(done.stdout) == (X + 1).sum()
    assert "FileError: data/weights is not on this disk, and Hugging Face" in done.stderr


def test_wrong_names_and_paths_say_what_there_is(tmp_path):
    np.savez(tmp_path / "a.npz", **{"layer.0.weight": X, "other": X})
    with pytest.raises(KeyError, match=r"no tensor 'layer.0.wieght'. It has layer.0.weight") as caught:
        vkkit.load(tmp_path / "a.npz")["layer.0.wieght"]
    assert isinstance(caught.value, vkkit.Error)
    np.save(tmp_path / "b.npy", X)
    (tmp_path / "c.pt").touch()
    for given, message in [
        (tmp_path, "filename=: a.npz, b.npy"),
        (tmp_path / "c.pt", "the formats are"),
        ("folder/absent.npy", "there is no file"),
        (None, "cannot read None"),
    ]:
        with pytest.raises(vkkit.Error, match=message):
            vkkit.load(given)


def test_pickles_are_never_opened(tmp_path):
    array = np.array([{"a": 1}], object)
    np.save(tmp_path / "x.npy", array)
    np.savez(tmp_path / "x.npz", x=array)
    for name in ("x.npy", "x.npz"):
        with pytest.raises(vkkit.Error, match=r"(?i)object"):
            vkkit.load(tmp_path / name)["x"]


def test_a_file_cut_anywhere_is_refused(path):
    data = path.read_bytes()
    for length in range(len(data)):
        path.write_bytes(data[:length])
        with pytest.raises(vkkit.Error, match=path.name):
            vkkit.load(path)["x"]


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning", "ignore::SyntaxWarning")
def test_a_fuzzed_file_raises_only_our_errors(path):
    data, rng, refused = path.read_bytes(), random.Random(0), 0
    for _ in range(300):
        at, patch = rng.randrange(len(data) - 96), rng.choice([b"\xff" * 8, b"\0", b"9", rng.randbytes(2)])
        path.write_bytes(data[:at] + patch + data[at + len(patch) :])
        try:
            [tensor.numpy() for tensor in vkkit.load(path).values()]
        except vkkit.Error:
            refused += 1
    assert refused > 50


def npy_header(count):
    text = f"{{'descr': '<f4', 'fortran_order': False, 'shape': ({count},)}}".ljust(117) + "\n"
    return b"\x93NUMPY\1\0" + struct.pack("<H", len(text)) + text.encode()


def safetensors_header(counts):
    ends = np.cumsum([0, *counts.values()]) * 4
    entries = {
        name: {"dtype": "F32", "shape": [count], "data_offsets": ends[i : i + 2].tolist()}
        for i, (name, count) in enumerate(counts.items())
    }
    return struct.pack("<Q", len(text := json.dumps(entries).encode())) + text


def gguf_header(counts):
    data, start = b"GGUF" + struct.pack("<IQQ", 3, len(counts), 0), 0
    for name, count in counts.items():
        data += struct.pack("<Q", len(name)) + name.encode() + struct.pack("<IQIQ", 1, count, 0, start)
        start += 4 * count
    return data.ljust(-(-len(data) // 32) * 32, b"\0")


LIES = {
    "long.npy": npy_header(10**14),
    "long.safetensors": safetensors_header({"x": 10**14}),
    "header.safetensors": struct.pack("<Q", 2**60) + b"{}",
    "long.gguf": gguf_header({"x": 10**14}),
    "tensors.gguf": b"GGUF" + struct.pack("<IQQ", 3, 2**60, 0),
    "strings.gguf": b"GGUF" + struct.pack("<IQQQcIIQ", 3, 0, 1, 1, b"k", 9, 8, 2**60),
    "numbers.gguf": b"GGUF" + struct.pack("<IQQQcIIQ", 3, 0, 1, 1, b"k", 9, 0, 2**60),
    "nested.gguf": b"GGUF" + struct.pack("<IQQQcI", 3, 0, 1, 1, b"k", 9) + struct.pack("<IQ", 9, 1) * 5000,
    "pointer.safetensors": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n",
}


@pytest.mark.parametrize("name", LIES)
def test_a_header_that_lies_is_refused_at_once(tmp_path, name):
    (tmp_path / name).write_bytes(LIES[name] + bytes(4096))
    with pytest.raises(vkkit.Error, match=name):
        vkkit.load(tmp_path / name)


def test_an_archive_that_lies_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "x.npz", "w") as archive:
        archive.writestr("x.npy", npy_header(10**14) + bytes(64))
    with pytest.raises(vkkit.Error, match=r"x from .*x\.npz"):
        vkkit.load(tmp_path / "x.npz")["x"]


@pytest.mark.parametrize(("name", "header"), [("m.safetensors", safetensors_header), ("m.gguf", gguf_header)])
def test_one_tensor_of_a_huge_model_is_read_alone(tmp_path, name, header):
    """The file is sparse: 4 GB and 4 TB of it take no room."""
    with (tmp_path / name).open("wb") as file:
        file.write(header({"large": 2**30, "vast": 2**40, "small": 1024}))
        file.seek(4 * (2**30 + 2**40), os.SEEK_CUR)
        file.write(np.arange(1024, dtype="f4").tobytes())
    before = psutil.Process().io_counters().read_chars
    tracemalloc.start()
    tensors = vkkit.load(tmp_path / name)
    small = tensors["small"]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert holds(small, np.arange(1024))
    assert max(peak, psutil.Process().io_counters().read_chars - before) < 1 << 20
    with pytest.raises(vkkit.Error, match=r"takes 4,398,046,511,104 bytes, and this machine has"):
        tensors["vast"]
    (tmp_path / name).unlink()


def test_a_file_that_changes_after_opening_is_not_misread(tmp_path):
    save_file({"a": X, "b": X + 1}, tmp_path / "m.safetensors")
    tensors = vkkit.load(tmp_path / "m.safetensors")
    kept = tensors["a"]
    save_file({"b": X + 2}, tmp_path / "m.safetensors")
    with pytest.raises(vkkit.Error, match="has changed"):
        tensors["b"]
    assert holds(kept, X)
