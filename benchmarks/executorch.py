"""Count ExecuTorch's shader variants that vkkit takes, and check some of them against NumPy.

    python benchmarks/executorch.py count FOLDER [--only REGEX] [--device DEVICE]
    python benchmarks/executorch.py check FOLDER [--only REGEX] [--device DEVICE] [--hunt SECONDS]

FOLDER holds the templates as ExecuTorch's generator has expanded them: a .glsl file for each variant, and the
includes. Compiled shaders stay in vkkit's cache, so a second count is quicker.
"""

import argparse
import re
from collections import Counter, defaultdict
from pathlib import Path

from executorch_ops import CHECKED

import vkkit
from vkkit.model.cards import pipeline_statistics

LOCAL_SIZE = {0: 64, 1: 1, 2: 1}  # every variant takes it from these constants


def variant(path):
    """The kernel for Vulkan 1.1, as in ExecuTorch's build, or for 1.3 if it has cooperative matrices."""
    target = "vulkan1.3" if "GL_KHR_cooperative_matrix" in path.read_text() else "vulkan1.1"
    return vkkit.Kernel(path, target=target, constants=LOCAL_SIZE)


def count(paths, device):
    simulator = vkkit.device("sim")
    steps = {
        "compile and reflect": lambda kernel: kernel.compile().interface,
        "make a pipeline": lambda kernel: pipeline_statistics(kernel, device),
        "are accepted by the simulator": lambda kernel: pipeline_statistics(kernel, simulator),
    }
    passed, with_images, refused = Counter(), Counter(), defaultdict(list)
    for path in paths:
        kernel = variant(path)
        for step, attempt in steps.items():
            try:
                attempt(kernel)
            except vkkit.Error as error:
                refused[step, str(error).splitlines()[0].replace(path.name, "it")].append(path.stem)
            else:
                passed[step] += 1
                with_images[step] += any(binding.image for binding in kernel.compile().interface.bindings)
    print(f"Of {len(paths):,} variants, on {device.info} ({device.info.driver}):")
    for step in steps:
        print(
            f"  {passed[step]:,} {step} ({passed[step] / len(paths):.1%}), {with_images[step]:,} with images"
        )
    for (step, reason), names in refused.items():
        print(f"{len(names):,} fail at '{step}', such as {names[0]}: {reason}")


def check(paths, device, hunt_seconds):
    for path in paths:
        kernel, family = CHECKED[path.stem](variant(path))
        results = {
            str(one.info): vkkit.check(kernel, family, device=one) for one in (device, vkkit.device("sim"))
        }
        if hunt_seconds:
            results["hunt"] = vkkit.hunt(kernel, family, device=device, budget=hunt_seconds, progress=False)
        for label, result in results.items():
            print(f"{repr(result).splitlines()[0]} [{label}]", flush=True)
            for finding in {finding.kind: finding for finding in result.findings}.values():
                print(f"    {finding}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("task", choices=["count", "check"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", default="", metavar="REGEX", help="take the variants whose names match")
    parser.add_argument("--device", default="vulkan")
    parser.add_argument("--hunt", type=float, default=0, metavar="SECONDS", help="hunt each checked one too")
    options = parser.parse_args()
    names = (
        CHECKED if options.task == "check" else sorted(path.stem for path in options.folder.glob("*.glsl"))
    )
    paths = [options.folder / f"{name}.glsl" for name in names if re.search(options.only, name)]
    if not paths or not all(path.is_file() for path in paths):
        parser.error(f"{options.folder} lacks the expanded shaders that were asked for")
    if options.task == "count":
        count(paths, vkkit.device(options.device))
    else:
        check(paths, vkkit.device(options.device), options.hunt)


if __name__ == "__main__":
    main()
