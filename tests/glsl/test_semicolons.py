"""The compiler notices a missing semicolon at the next token. The error belongs where the semicolon does."""

import pytest

import vkkit


def first_error(body, head=""):
    with pytest.raises(vkkit.CompileError) as caught:
        vkkit.Kernel(source=f"#version 450\n{head}void main() {{ float a = 1.0;\n{body}\n}}\n").compile()
    return caught.value.diagnostics[0]


@pytest.mark.parametrize(
    "body",
    [
        "a = 2.0",
        "a = 2.0 // why;\n\n/* and\nhow; */\na = 3.0;",
        "a++\nreturn;",
        "barrier()\n#pragma optimize(on)\nfloat b = a;",
        "if (a > 0) a = max(a, 2.0)\nif (a > 1) { }",
    ],
)
def test_a_missing_semicolon_is_marked_on_its_own_line(body):
    found = first_error(body)
    assert (found.line, found.source_line) == (3, body.split("\n")[0])
    assert found.message.startswith("expected ';'") and "syntax error" in found.message


def test_after_a_declaration():
    assert first_error("", head="layout(binding = 0) buffer B { float b[]; }\n\n").line == 2


@pytest.mark.parametrize(
    "body",
    [
        "a = 2.0;\na = 3.0 a = 4.0;",
        "if ((a > 0))\na = 3.0 a = 4.0;",
        "if (a > 0) { } else\na = 3.0 a = 4.0;",
        "if (a > 0) { }\na = 3.0 a = 4.0;",
        "a = 2.0 +\na a;",
        "a = 2.0\n+ a a;",
        "a = max(a\na);",
    ],
)
def test_an_error_of_the_later_line_stays_there(body):
    found = first_error(body)
    assert found.line == 4 and found.message.startswith("syntax error")
