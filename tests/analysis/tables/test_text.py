import subprocess
import sys

import pytest

from analysis import InputError
from analysis.tables import read_text


def test_file_above_max_bytes_is_refused(tmp_path):
    (tmp_path / "t.txt").write_bytes(b"y ~ x")
    assert read_text(tmp_path / "t.txt", 5) == "y ~ x"
    with pytest.raises(InputError, match="larger than the limit"):
        read_text(tmp_path / "t.txt", 4)


def test_reading_a_graph_loads_no_pandas(tmp_path):
    (tmp_path / "g.csv").write_text("from,to\na,b\n")
    code = "import sys, analysis.graph; analysis.graph.read_graph('g.csv'); sys.exit('pandas' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)


@pytest.mark.filterwarnings("ignore:a file that is not Unicode")
@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32"])
@pytest.mark.parametrize("text", ["Durée ~ Größe + Temp", "y ~ Age+BMI + x+BMI", "coût ~ año + niño"])
def test_model_file_is_decoded(tmp_path, text, encoding):
    (tmp_path / "model.txt").write_bytes(text.encode(encoding))
    assert read_text(tmp_path / "model.txt") == text


def test_other_code_page_warns_unless_encoding_is_given(tmp_path):
    (tmp_path / "model.txt").write_bytes("вес ~ рост".encode("cp1251"))
    with pytest.warns(UserWarning, match="--encoding"):
        read_text(tmp_path / "model.txt")
    assert read_text(tmp_path / "model.txt", encoding="cp1251") == "вес ~ рост"
    with pytest.raises(InputError, match=r"encoding must name.*'rot13'"):
        read_text(tmp_path / "model.txt", encoding="rot13")
