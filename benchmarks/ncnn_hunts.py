"""Record ncnn, from PyPI, on many kinds of layer, and hunt each shader on its recorded dispatches.

python benchmarks/ncnn_hunts.py [--half] [--budget SECONDS]
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np

import vkkit

# Each is a net of one layer, with its settings in ncnn's own form. None has weights.
LAYERS = [
    *"ReLU Sigmoid TanH GELU Mish Swish HardSwish HardSigmoid ELU SELU Flatten".split(),  # noqa: SIM905
    *("Softmax 0=0 1=1", "Softmax 0=2 1=1", "Pooling 0=0 1=3 2=2 3=1", "Pooling 0=1 4=1", "Permute 0=3"),
    *("Padding 0=1 1=2 2=1 3=2 4=2", "Interp 0=2 1=1.5 2=1.5", "Crop 0=1 1=1 3=3 4=2", "LRN 1=3"),
    *("UnaryOp 0=7", "BinaryOp 0=3 1=1 2=3.0", "Reduction 0=3", "LayerNorm 0=7 2=0", "InstanceNorm 2=0"),
]
SHAPES = [(3, 5, 7), (8, 5, 7)]  # ncnn packs channels by four where it can


def run_layers(half):
    import ncnn

    for layer in LAYERS:
        kind, *settings = layer.split()
        with ncnn.Net() as net:
            net.opt.use_vulkan_compute, net.opt.use_fp16_arithmetic = True, False
            net.opt.use_fp16_packed = net.opt.use_fp16_storage = half
            net.set_vulkan_device(0)
            net.load_param_mem(f"7767517\n2 2\nInput x 0 1 x\n{kind} y 1 1 x y {' '.join(settings)}\n")
            net.load_model(ncnn.DataReaderFromEmpty())
            for shape in SHAPES:
                values = 3 * np.random.default_rng(0).normal(size=shape).astype(np.float32)
                with net.create_extractor() as extractor:
                    extractor.input("x", ncnn.Mat(values).clone())
                    extractor.extract("y")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--half", action="store_true", help="store tensors as f16")
    parser.add_argument("--budget", type=float, default=3)
    parser.add_argument("--layers", action="store_true", help="only run the layers; this is what is recorded")
    options = parser.parse_args()
    if options.layers:
        return run_layers(options.half)
    with tempfile.TemporaryDirectory() as folder:
        recording = vkkit.record(
            [sys.executable, __file__, "--layers", *["--half"] * options.half], Path(folder, "run")
        )
        print(repr(recording).splitlines()[0], recording.left_out)
        shaders = {dispatch.name: dispatch for dispatch in recording.kept}
        for dispatch in shaders.values():
            hunt = vkkit.hunt(dispatch, budget=options.budget, progress=False)
            print(dispatch.index, repr(hunt).splitlines()[0], *hunt.findings, flush=True)
        print(f"{len(shaders)} shaders")


if __name__ == "__main__":
    main()
