"""Run a small convolutional net on ncnn's Vulkan back end, in float32, and print its output as a line."""

import tempfile
from pathlib import Path

import numpy as np

# A 1 x 1 convolution from 4 channels to 4 with a bias, a ReLU, and the mean of each channel.
NET = """7767517
4 4
Input input 0 1 x
Convolution convolution 1 1 x mixed 0=4 1=1 5=1 6=16
ReLU relu 1 1 mixed positive
Pooling mean 1 1 positive y 0=1 4=1
"""
random = np.random.default_rng(0)
X, WEIGHTS, BIAS = (random.normal(size=shape).astype(np.float32) for shape in [(4, 6, 6), (4, 4), 4])


def main():
    import ncnn

    if not ncnn.get_gpu_count():
        raise SystemExit("ncnn found no Vulkan device")
    with ncnn.Net() as net, tempfile.TemporaryDirectory() as folder:
        net.opt.use_vulkan_compute = True
        net.opt.use_fp16_packed = net.opt.use_fp16_storage = net.opt.use_fp16_arithmetic = False
        net.set_vulkan_device(0)
        structure, weights = Path(folder, "net.param"), Path(folder, "net.bin")
        structure.write_text(NET)
        weights.write_bytes(bytes(4) + WEIGHTS.tobytes() + BIAS.tobytes())  # The zero tag means float32.
        if net.load_param(str(structure)) or net.load_model(str(weights)):
            raise SystemExit("ncnn could not load the net")
        with net.create_extractor() as extractor:
            extractor.input("x", ncnn.Mat(X).clone())
            failed, y = extractor.extract("y")
            if failed:
                raise SystemExit("ncnn could not run the net")
            print(*np.array(y))


if __name__ == "__main__":
    main()
