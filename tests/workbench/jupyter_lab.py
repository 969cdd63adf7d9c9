"""A real JupyterLab in headless Chromium, for the workbench's tests and its benchmark."""

import contextlib
import json
import os
import secrets
import shutil
import subprocess
import sys

import nbformat
from messages import PATIENCE_SECONDS, wait_until
from playwright.sync_api import expect, sync_playwright

_SETTINGS = {
    "@jupyterlab/apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
}


@contextlib.contextmanager
def _server(home):
    for plugin, settings in _SETTINGS.items():
        file = home / "settings" / f"{plugin}.jupyterlab-settings"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(settings))
    (home / "work").mkdir(exist_ok=True)
    folders = {
        "JUPYTER_CONFIG_DIR": "config",
        "JUPYTER_DATA_DIR": "data",
        "JUPYTER_RUNTIME_DIR": "runtime",
        "JUPYTERLAB_SETTINGS_DIR": "settings",
        "JUPYTERLAB_WORKSPACES_DIR": "workspaces",
        "IPYTHONDIR": "ipython",
        "XDG_STATE_HOME": "state",
    }
    environment = os.environ | {name: str(home / folder) for name, folder in folders.items()}
    command = [
        *(sys.executable, "-m", "jupyterlab", "--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0"),
        "--expose-app-in-browser",
        "--LabApp.extension_manager=readonly",
        f"--IdentityProvider.token={secrets.token_hex(16)}",
    ]
    with (home / "server.log").open("w") as log:
        server = subprocess.Popen(command, cwd=home / "work", env=environment, stdout=log, stderr=log)

    def announcement():
        assert server.poll() is None, (home / "server.log").read_text()
        with contextlib.suppress(FileNotFoundError, json.JSONDecodeError):
            return json.loads((home / "runtime" / f"jpserver-{server.pid}.json").read_text())

    try:
        yield wait_until(announcement)
    finally:
        server.terminate()
        server.wait()


@contextlib.contextmanager
def jupyter_lab(home, **page_options):
    installed = filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome")))
    expect.set_options(timeout=PATIENCE_SECONDS * 1000)
    with _server(home) as server, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=next(installed, None))
        page = browser.new_page(**{"viewport": {"width": 1280, "height": 1000}, **page_options})
        page.set_default_timeout(PATIENCE_SECONDS * 1000)
        yield Lab(page, home / "work", server)
        browser.close()


class Lab:
    """One notebook, open in one page."""

    def __init__(self, page, folder, server):
        self.page, self.folder = page, folder
        self.errors, self.addresses = [], []
        page.on("pageerror", lambda error: self.errors.append(error.stack or error.message))
        page.on("request", lambda request: self.addresses.append(request.url))
        kernel = {"name": "python3", "display_name": "Python 3"}
        notebook = nbformat.v4.new_notebook(
            cells=[nbformat.v4.new_code_cell()], metadata={"kernelspec": kernel}
        )
        nbformat.write(notebook, folder / "bench.ipynb")
        self.url = server["url"]
        page.goto(f"{self.url}lab/tree/bench.ipynb?token={server['token']}")
        self.wait_for_kernel()

    def wait_for_kernel(self):
        self.page.wait_for_function(
            "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status === 'idle'"
        )
        self.page.evaluate("jupyterapp.restored.then(() => jupyterapp.shell.collapseLeft())")

    def command(self, name, **arguments):
        self.page.evaluate(
            "async ([name, args]) => { await jupyterapp.commands.execute(name, args) }", [name, arguments]
        )

    def run_cell(self, index, source=None):
        """Run that cell to its end, first giving it `source`, and return it."""
        self.page.evaluate(
            """([index, source]) => {
                const notebook = jupyterapp.shell.currentWidget.content;
                const cells = notebook.model.sharedModel;
                while (cells.cells.length <= index) cells.addCell({ cell_type: "code" });
                if (source !== null) cells.cells[index].setSource(source);
                notebook.deselectAll();
                notebook.activeCellIndex = index;
            }""",
            [index, source],
        )
        self.command("notebook:run-cell")
        return self.page.locator(".jp-Notebook .jp-Cell").nth(index)

    def evaluate(self, expression):
        """A JSON value from the notebook's kernel, with no cell."""
        reply = self.page.evaluate(
            """async (value) => {
                const { kernel } = jupyterapp.shell.currentWidget.sessionContext.session;
                const request = { code: "", silent: true, user_expressions: { value } };
                return (await kernel.requestExecute(request).done).content.user_expressions.value;
            }""",
            f"__import__('IPython').display.Pretty(__import__('json').dumps({expression}))",
        )
        assert reply["status"] == "ok", reply
        return json.loads(reply["data"]["text/plain"])

    def save(self):
        self.command("docmanager:save")
        return nbformat.read(self.folder / "bench.ipynb", 4)

    def reload(self):
        self.save()
        self.page.reload()
        self.wait_for_kernel()

    def restart_kernel(self):
        self.page.evaluate("jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
        self.wait_for_kernel()


class Bench:
    """A workbench on the page, as its user handles it."""

    def __init__(self, cell, index=0):
        self.root = cell.locator(".vk").nth(index)
        self.page = cell.page
        self.text = self.root.locator(".cm-content")
        self.verdict = self.root.locator(".vk-verdict")
        self.panel = self.root.get_by_role("tabpanel")

    def button(self, name):
        return self.root.get_by_role("button", name=name, exact=True)

    def control(self, name):
        return self.root.locator(".vk-controls").get_by_label(name, exact=True)

    def open(self, tab):
        self.root.get_by_role("tab", name=tab).click()
        return self.panel

    def says(self, verdict):
        """Wait for that verdict on the text in sight."""
        expect(self.verdict).to_have_attribute("data-verdict", verdict)

    def settles(self, verdict):
        expect(self.root.locator(f'.vk-verdict[data-verdict="{verdict}"][data-busy="false"]')).to_be_visible()

    def retype(self, marker, line):
        """Type over the line that holds `marker`."""
        self.text.locator(".cm-line", has_text=marker).first.click()
        for key in ("End", "Shift+Home"):
            self.page.keyboard.press(key)
        self.page.keyboard.type(line)

    def export(self, suffix):
        with self.page.expect_download() as download:
            self.root.get_by_label("Export").select_option(suffix)
        return download.value
