"""Draw recordings of `test_on_a_gpu.py` in the real page: `python replay.py FILE.json...` writes FILE.png."""

import json
import shutil
import sys
from pathlib import Path

from playwright.sync_api import sync_playwright

import vkkit.workbench

STATIC = Path(vkkit.workbench.__file__).parent / "static"
# In place of the notebook's kernel, a model that answers with what was recorded.
SHOW = """async ([bundle, { state, tab, shown }]) => {
    let receive;
    const model = {
        get: () => state,
        on: (event, listener) => event === "msg:custom" && (receive = listener),
        send: ({ request, arguments: asked }) =>
            setTimeout(() => receive({ request, value: asked.tab === tab ? shown : {}, error: null })),
    };
    const address = URL.createObjectURL(new Blob([bundle], { type: "text/javascript" }));
    const widget = (await import(address)).default();
    widget.initialize({ model });
    widget.render({ el: document.body });
}"""


def main(paths):
    installed = filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome")))
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=next(installed, None))
        for path in map(Path, paths):
            recording = json.loads(path.read_text())
            page = browser.new_page(viewport={"width": 1120, "height": 1000})
            page.set_content("<!doctype html><body></body>")
            page.add_style_tag(path=STATIC / "workbench.css")
            page.evaluate(SHOW, [(STATIC / "workbench.js").read_text(encoding="utf-8"), recording])
            page.get_by_role("tab", name=recording["tab"]).click()
            page.get_by_role("tabpanel").locator("table, pre").first.wait_for()
            page.locator(".vk").screenshot(path=path.with_suffix(".png"))
        browser.close()


if __name__ == "__main__":
    main(sys.argv[1:])
