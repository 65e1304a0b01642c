import pytest

from jax_linclass import files
from tests.files import tables


@pytest.fixture
def write(tmp_path):
    def write(content, name="table.csv"):
        content = tables.text(content) if isinstance(content, list) else content
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write


@pytest.fixture(scope="session")
def clean(tmp_path_factory):
    path = tmp_path_factory.mktemp("clean") / "table.csv"
    path.write_text(tables.text(), encoding="utf-8")
    return files.train(path, "kind")
