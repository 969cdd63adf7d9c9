import runpy
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_bindings_are_what_the_generator_writes(tmp_path):
    generator = runpy.run_path(str(ROOT / "tools/generate_bindings.py"))
    generator["vulkan"].__globals__["PACKAGE"] = tmp_path
    committed = sorted((ROOT / "vkkit").glob("**/generated/*.*"))
    copies = [tmp_path / path.relative_to(ROOT / "vkkit") for path in committed]
    for copy in copies:
        copy.parent.mkdir(parents=True, exist_ok=True)
    generator["vulkan"]()
    generator["spirv"]()
    assert sorted(tmp_path.glob("**/generated/*.*")) == copies
    stale = [
        str(path)
        for path, copy in zip(committed, copies, strict=True)
        if path.read_bytes() != copy.read_bytes()
    ]
    assert not stale, "run `./dev run python tools/generate_bindings.py`"
