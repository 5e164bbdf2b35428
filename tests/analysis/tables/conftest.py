import pytest

from analysis import read_table


@pytest.fixture
def read_content(tmp_path):
    """Write text or bytes to a file, and read that with `read_table`."""

    def write_and_read(content, name="t.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(tmp_path / name, **options)

    return write_and_read
