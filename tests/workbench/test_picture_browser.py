"""Finding a wrong texel of an image, in real JupyterLab."""

import io

import numpy as np
from jupyter_lab import Bench, jupyter_lab
from PIL import Image
from playwright.sync_api import expect

SOURCE = """#version 450
layout(local_size_x = 8, local_size_y = 8) in;
layout(binding = 0) uniform sampler2DArray src;
layout(binding = 1, rgba32f) writeonly uniform image2DArray dst;
void main() {
    ivec3 at = ivec3(gl_GlobalInvocationID);
    if (any(greaterThanEqual(at, imageSize(dst)))) return;
    vec4 texel = texelFetch(src, at, 0);
    if (at == ivec3(401, 33, 1)) texel.a = 0.25;
    imageStore(dst, at, texel);
}
"""
CELL = f"""import numpy as np, vkkit
pixels = np.zeros((2, 100, 500, 4), np.float32)
pixels[0], pixels[1] = (1, 0.6, 0, 1), (0, 0.4, 1, 1)
vkkit.edit(vkkit.Kernel(source={SOURCE!r}), vkkit.Case(src=pixels).expect(dst=pixels), second_look=False)"""
ORANGE = 240, 100, 30


def painted(picture):
    """The pixels on the screen."""
    return np.asarray(Image.open(io.BytesIO(picture.screenshot())).convert("RGB"))


def place_of(picture, row, column, rows, columns):
    box = picture.bounding_box()
    return box["x"] + (column + 0.5) / columns * box["width"], box["y"] + (row + 0.5) / rows * box["height"]


def test_from_a_picture_to_the_invocation_that_wrote_a_texel(tmp_path):
    with jupyter_lab(tmp_path, viewport={"width": 1280, "height": 1300}) as lab:
        bench, mouse = Bench(lab.run_cell(0, CELL)), lab.page.mouse
        output, _, error = (bench.panel.locator(".vk-picture image").nth(i) for i in range(3))
        marked = bench.panel.locator("td[aria-selected=true]").first
        bench.settles("fail")
        expect(marked).to_have_text("1, 33, 401, 3")
        assert painted(output)[5, 5].tolist() == [0, 102, 255]
        box = output.bounding_box()
        assert abs(box["width"] / box["height"] - 5) < 0.05

        # The texel is smaller than a pixel. It shows all the same, and a click beside it finds it.
        mouse.click(*place_of(output, 80, 50, 100, 500))
        expect(bench.panel).to_contain_text("was written by")
        expect(marked).not_to_have_text("1, 33, 401, 3")
        assert (painted(error) == ORANGE).all(axis=2).any()
        mouse.click(*place_of(error, 34, 400, 100, 500))
        expect(bench.panel).to_contain_text("dst[1, 33, 401, 3] was written by invocation (1, 1, 0)")
        expect(bench.root.locator(".vk-values", has_text="at = (401, 33, 1)")).to_be_visible()

        bench.panel.get_by_label("Channel").select_option(label="g")
        expect(marked).to_have_text("1, 33, 401, 1")
        expect(bench.panel).to_contain_text("The wrong elements are elsewhere.")
        bench.panel.get_by_label("Slice on axis 0").fill("0")
        expect(marked).to_contain_text("0, ")
        assert painted(output)[20, 20].tolist() == [153, 153, 153]

        mouse.move(*place_of(output, 20, 100, 100, 500))
        mouse.down()
        mouse.move(*place_of(output, 80, 160, 100, 500))
        mouse.up()
        expect(bench.button("Show all")).to_be_enabled()
        box = output.bounding_box()
        assert abs(box["width"] / box["height"] - 1) < 0.1
        assert Image.open(bench.export("png").path()).width > 1000

        bench.button("As matrix").click()
        expect(bench.panel.locator(".vk-picture")).to_have_count(0)
        assert not [error for error in lab.errors if "blob:" in error]
