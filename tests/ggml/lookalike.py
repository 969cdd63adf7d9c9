"""A small git repository that is laid out like ggml's, with plain shaders that have ggml's interfaces.

python tests/ggml/lookalike.py FOLDER
"""

import shutil
import subprocess
import sys
from pathlib import Path

GENERATOR = """#!/bin/sh
while [ $# -gt 0 ]; do
    case $1 in
        --glslc) glslc=$2 ;;
        --source) source=$2 ;;
        --input-dir) input=$2 ;;
        --output-dir) output=$2 ;;
    esac
    shift
done
while read -r name file flags; do
    {choose}
    "$glslc" -fshader-stage=compute --target-env=vulkan1.2 "$path" -o "$output/$name.spv" $flags {depfile}
done <<END
{variants}END
"""
# Today's generator compiles the variants of one source, and an older one all that it knows.
STYLES = {
    "today": {
        "choose": 'path=$source; [ "${source##*/}" = "$file" ] || continue',
        "depfile": "-MD -MF out.d",
    },
    "older": {"choose": "path=$input/$file", "depfile": ""},
}
STYLES["model"] = STYLES["today"]  # with the shaders of attention, the cache and the fusions
STYLES["others"] = STYLES["today"]  # with those of convolutions, recurrent layers and the smaller ops


def git(root, *arguments):
    settings = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    subprocess.run(["git", "-C", root, *settings, *arguments], check=True, capture_output=True)


def make(root, style="today", *, built=True, inside=""):
    """`inside` is "ggml" for the layout of llama.cpp."""
    root = Path(root)
    shaders = root / inside / "src/ggml-vulkan/vulkan-shaders"
    shutil.copytree(Path(__file__).parent / "shaders" / style, shaders)
    git(root, "init")
    git(root, "add", ".")
    git(root, "commit", "-m", "Add shaders")
    if built:
        generator = root / "build" / ("bin" if style == "older" else "Release") / "vulkan-shaders-gen"
        generator.parent.mkdir(parents=True)
        generator.write_text(
            GENERATOR.format(variants=(shaders / "variants.txt").read_text(), **STYLES[style])
        )
        generator.chmod(0o755)
    return root


if __name__ == "__main__":
    print(make(sys.argv[1]))
