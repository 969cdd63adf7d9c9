import pytest

import vkkit
from vkkit.workbench.document import Document


def opened(path, data):
    path.write_bytes(data)
    return Document(str(path), vkkit.Kernel(path).source)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (b"a\nb\n", b"a\n\xc3\xa9\nb\n"),
        (b"a\r\nb\r\n", b"a\r\n\xc3\xa9\r\nb\r\n"),
        (b"a\rb\r", b"a\r\xc3\xa9\rb\r"),
        (b"\xef\xbb\xbfa\r\nb", b"\xef\xbb\xbfa\r\n\xc3\xa9\r\nb"),
        (b"a\r\nb\nc\r\n", b"a\r\n\xc3\xa9\r\nb\nc\r\n"),
    ],
)
def test_saving_keeps_line_endings_and_the_mark(tmp_path, before, after):
    document = opened(tmp_path / "a.comp", before)
    assert not document.unsaved
    document.change(document.text.replace("b", "é\nb"))
    document.save()
    assert document.path.read_bytes() == after
    assert not document.poll() and not document.unsaved


def test_saving_goes_through_a_link(tmp_path):
    (tmp_path / "link.comp").symlink_to(tmp_path / "real.comp")
    document = opened(tmp_path / "link.comp", b"a\n")
    document.change("b\n")
    document.save()
    assert document.path.is_symlink() and (tmp_path / "real.comp").read_text() == "b\n"


def test_a_file_that_is_removed_and_written_again_is_followed(tmp_path):
    document = opened(tmp_path / "a.comp", b"a\n")
    document.path.unlink()
    assert document.poll() and document.missing and document.text == "a\n"
    document.path.write_text("b\n")
    assert document.poll() and document.text == "b\n" and not document.conflict and not document.missing


def test_a_file_in_another_encoding_is_not_overwritten(tmp_path):
    document = opened(tmp_path / "a.comp", b"a\n")
    document.change("b\n")
    document.path.write_bytes(b"// \xe9\n")
    with pytest.raises(vkkit.Error, match="no longer UTF-8"):
        document.save()
    assert document.path.read_bytes() == b"// \xe9\n"
