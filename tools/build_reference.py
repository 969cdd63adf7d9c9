"""Build the API reference from the docstrings, with Sphinx and numpydoc. Any warning is an error.

`./dev docs [FOLDER]` runs this. The pages go to FOLDER, by default site/.
"""

import inspect
import re
import sys
import tempfile
from pathlib import Path

from numpydoc.xref import DEFAULT_LINKS
from public_api import exported, is_property, library_ops, members, reached
from sphinx.cmd.build import build_main

import vkkit

ROOT = Path(__file__).resolve().parents[1]
SETTINGS = {
    "project": "vkkit",
    "html_title": f"vkkit {vkkit.__version__} reference",
    "html_theme": "furo",
    "html_show_copyright": False,
    "html_copy_source": False,
    "extensions": ["sphinx.ext.autodoc", "numpydoc"],
    "smartquotes": False,
    "default_role": "literal",
    "add_module_names": False,
    "toc_object_entries_show_parents": "hide",
    "autodoc_typehints": "none",  # the docstrings give the types in words, and inner names stay out of sight
    "numpydoc_show_class_members": False,
    "numpydoc_xref_param_type": True,
    "numpydoc_xref_ignore": "all",  # but for vkkit's own classes
}
INTRODUCTION = """\
The public names of vkkit, which later releases keep working. `help(name)`, and Shift-Tab in Jupyter, show the
same text. The examples start with `vkkit` and `np` imported, the README's `scale.comp` in the current folder,
and its `kernel`, its `family` with n from 1 to 1000, and `case = family.at(n=100)`.
"""


def escaped(text):
    """Docstrings are written for `help`, where |x| and *.comp are plain text and not markup."""

    def replacement(found):
        if found["code"]:
            return found["code"] + "\\ " * text[found.end() :][:1].isalnum()
        return f"\\{found[0]}"

    return re.sub(r"(?P<code>``.+?``|`[^`]+`)|[|*]|(?<=\w)_(?!\w)", replacement, text, flags=re.DOTALL)


def escape_docstring(app, what, name, thing, options, lines):
    """Leave examples, literal blocks, and the `*` of a parameter, which numpydoc escapes by itself."""
    paragraphs = "\n".join(lines).split("\n\n")
    for place, text in enumerate(paragraphs):
        if ">>>" not in text and not (place and paragraphs[place - 1].endswith("::")):
            paragraphs[place] = re.sub(
                r"(?m)^[\w\\*, ]+(?= : |$)", lambda names: names[0].replace("\\*", "*"), escaped(text)
            )
    lines[:] = "\n\n".join(paragraphs).split("\n")


def setup(app):
    app.connect("autodoc-process-docstring", escape_docstring, priority=0)  # before numpydoc


def heading(text):
    return f"{text}\n{'=' * len(text)}\n\n"


def entry(name, thing):
    """The directive for one function or class. A name with no dot is that of a class that is not exported."""
    module, _, short = name.rpartition(".")
    start = f".. currentmodule:: {module or thing.__module__}\n\n"
    if not inspect.isclass(thing):
        return f"{start}.. autofunction:: {short}\n"
    # Users construct a class only if its docstring gives parameters.
    signature = "" if "Parameters\n" in (thing.__doc__ or "") else "()"
    kind = "exception" if issubclass(thing, Exception) else "class"
    lines = [f"{start}.. auto{kind}:: {short}{signature}\n"]
    for member, function in members(thing).items():
        if function and not is_property(thing, member):
            lines.append(f"   .. automethod:: {member}\n")
        elif function and function.__doc__:
            lines.append(f"   .. autoproperty:: {member}\n")
    return "\n".join(lines)


def sections():
    """The things of each part of the reference, by name."""
    found = {"Functions": {}, "Classes": {}, "Errors": {}}
    for name, thing in exported().items():
        module = name.rpartition(".")[0]
        kind = "Errors" if inspect.isclass(thing) and issubclass(thing, Exception) else "Classes"
        title = module if module != "vkkit" else kind if inspect.isclass(thing) else "Functions"
        found.setdefault(title, {})[name] = thing
    found["vkkit.ops"] |= library_ops()
    return found | {"Parts of results": reached()}


def write_sources(folder):
    """One page for each name, one that lists each part, and the front page."""
    pages, parts = {}, []
    for title, things in sections().items():
        part = title.lower().replace(" ", "-")
        # Where case is ignored, `device` and `Device` would be one file.
        files = {name: f"{part}/{name}{'-class' * inspect.isclass(thing)}" for name, thing in things.items()}
        pages |= {files[name]: heading(name) + entry(name, thing) for name, thing in things.items()}
        summaries = {
            name: (inspect.getdoc(thing) or "").partition("\n\n")[0] for name, thing in things.items()
        }
        rows = [
            f"   * - :doc:`{files[name]}`\n     - {escaped(' '.join(summaries[name].split()))}\n"
            for name in things
        ]
        listed = "".join(f"   {file}\n" for file in files.values())
        pages[part] = (
            f"{heading(title)}.. list-table::\n\n{''.join(rows)}\n.. toctree::\n   :hidden:\n\n{listed}"
        )
        parts.append(f"   {part}\n")
    pages["index"] = (
        f"{heading('vkkit reference')}{INTRODUCTION}\n.. toctree::\n   :maxdepth: 1\n\n{''.join(parts)}"
    )
    for name, text in pages.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / f"{name}.rst").write_text(text, encoding="utf-8")
    links = {thing.__name__: name for name, thing in exported().items() if inspect.isclass(thing)}
    links |= {name: f"{kind.__module__}.{name}" for name, kind in reached().items()}
    # numpydoc's own links lead to the manuals of Python and NumPy, which the build would have to download.
    aliases = {name: name for name in DEFAULT_LINKS} | links
    settings = SETTINGS | {"numpydoc_xref_aliases": aliases}
    lines = ["from build_reference import setup", *(f"{key} = {value!r}" for key, value in settings.items())]
    (folder / "conf.py").write_text("\n".join(lines))


def main(target=ROOT / "site"):
    with tempfile.TemporaryDirectory() as scratch:
        write_sources(Path(scratch))
        status = build_main(["--quiet", "--fail-on-warning", "-d", f"{scratch}/.trees", scratch, str(target)])
    if not status:
        print(f"The reference is at {Path(target, 'index.html').absolute().as_uri()}")
    return status


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
