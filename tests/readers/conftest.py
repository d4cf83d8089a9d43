import io
import zipfile

import pytest

from lit_seq.readers.corpus import open_pairs


@pytest.fixture
def opened(tmp_path):
    """Save a text, some bytes, or a mapping as a zip archive, and open that as a corpus of pairs."""

    def opened(content, source="de", target="en", name="corpus"):
        if isinstance(content, dict):
            with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
                for member, text in content.items():
                    archive.writestr(member, text)
            content = buffer.getvalue()
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return open_pairs(tmp_path / name, source, target)[0]

    return opened


@pytest.fixture
def pairs(opened):
    return lambda *arguments, **options: [(row.source, *row.targets) for row in opened(*arguments, **options)]
