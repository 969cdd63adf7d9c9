"""The programs that the tests record, and how to run them with no recorder."""

import fcntl
import hashlib
import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import random_llama

PREFIX = Path(sys.prefix)
SOURCES = Path(__file__).with_name("client")
SHADERS = SOURCES / "shaders"

# The scenarios of our own client, from the table in main.cpp.
SOUND, FAULTY = (
    [name for names in re.findall(r"^// (\S+(?: \w+)?)  ", part, re.MULTILINE) for name in names.split(", ")]
    for part in (SOURCES / "main.cpp").read_text().split("is particular\n")[1].split("// Faulty:")
)

# What to add to the environment for the validation layer, which complains on stdout.
VALIDATION = {
    "VK_ADD_LAYER_PATH": str(PREFIX / "share/vulkan/explicit_layer.d"),
    "VK_INSTANCE_LAYERS": "VK_LAYER_KHRONOS_validation",
    "VK_LAYER_VALIDATE_SYNC": "1",
}
# This takes a dispatch to touch all that it binds, so it wrongly objects to the scenario "halves".
SHADER_HAZARDS = {"VK_LAYER_SYNCVAL_SHADER_ACCESSES_HEURISTIC": "1"}
DRIVERS = {"VK_ADD_DRIVER_FILES": os.pathsep.join(map(str, PREFIX.glob("share/vulkan/icd.d/*.json")))}


def run_alone(command, env=None, timeout=120):
    """Run a program on the environment's driver. `env` adds to the environment."""
    environment = os.environ | DRIVERS | (env or {})
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=timeout)


@dataclass(frozen=True)
class Llama:
    """Commands of stock llama.cpp on a tiny model.

    They take a token at a time: lavapipe compiles those kernels in 6 s, and a batch's in 20 s or more.
    Mesa's disk cache spares later runs that time.
    """

    programs: Path  # the folder
    model: Path
    env: dict  # to add to the environment
    bench: list  # generates 2 tokens
    perplexity: list  # reads 16 tokens; `read_perplexity` takes the figure from its stdout


def prepare_llama(folder):
    """Write the model and a text into `folder`."""
    found = shutil.which("llama-bench")
    assert found, "llama.cpp is missing; `./dev test` installs it"
    programs, text = Path(found).parent, folder / "text.txt"
    model = random_llama.write(folder / "tiny.gguf", random_llama.SHAPES["tiny"])
    text.write_text("The quick brown fox jumps over the lazy dog.")

    def command(name, flags, *more):
        return [str(programs / name), "-m", str(model), "-t", "1", "--no-warmup", *flags.split(), *more]

    return Llama(
        programs,
        model,
        env={"GGML_VK_VISIBLE_DEVICES": "0"},  # Without it ggml passes over lavapipe.
        bench=command("llama-bench", "-p 0 -n 2 -r 1"),
        perplexity=command("llama-perplexity", "-c 16 -b 16 -ub 1 --chunks 1 -fa off -fit off -f", str(text)),
    )


def read_perplexity(stdout):
    return float(re.search(r"\[1\]([^,]+),", stdout)[1])


def perplexity_alone(command, env):
    """llama.cpp's logger may be stopped before it prints its last lines, so this tries until it has."""
    printed = (run_alone(command, env).stdout for _ in range(10))
    return read_perplexity(next(text for text in printed if re.search(r"\[1\][^,]+,", text)))


def build_client(cache):
    """Return a folder in `cache` with the program `client` and its SPIR-V, built once for each content."""
    files = [Path(__file__), *sorted(path for path in SOURCES.rglob("*") if path.is_file())]
    digest = hashlib.sha256(b"\0".join([bytes(PREFIX), *(path.read_bytes() for path in files)]))
    folder = cache / digest.hexdigest()[:16]
    with open(cache / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            draft = cache / "draft"
            shutil.rmtree(draft, ignore_errors=True)
            draft.mkdir()
            _compile(draft)
            draft.rename(folder)
    return folder


def _compile(folder):
    # Optimised, and so without names, as programs ship their shaders.
    glslc = [PREFIX / "bin/glslc", "-O"]
    shaders = [path for path in SHADERS.iterdir() if path.suffix != ".glsl"]
    subprocess.run([*glslc, "--target-env=vulkan1.2", "-c", *shaders], cwd=folder, check=True)
    for shader in shaders:
        (folder / f"{shader.name}.spv").rename(folder / f"{shader.stem}.spv")
    subprocess.run([*glslc, SHADERS / "scale.comp", "-o", folder / "scale-1.0.spv"], check=True)
    headers, libraries = PREFIX / "include", PREFIX / "lib"
    loader = [libraries / "libvulkan.so.1", f"-Wl,-rpath,{libraries}"]
    command = ["c++", "-std=c++20", "-pthread", f"-I{headers}", *SOURCES.glob("*.cpp"), *loader]
    subprocess.run([*command, "-o", folder / "client"], check=True)
