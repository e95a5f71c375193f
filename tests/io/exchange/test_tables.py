import csv

import numpy as np
import pytest

from rulesight.io.exchange.tables import write_table


def read(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.reader(file))


@pytest.mark.parametrize("name", ["=1+1", "+1", "-1", "@a", "\ta", "\ra"])
def test_text_never_starts_a_formula_but_numbers_keep_their_sign(tmp_path, name):
    with write_table(tmp_path / "t.csv", ["name", "value"]) as table:
        table.add({"name": name, "value": -1.5})
    assert read(tmp_path / "t.csv")[1] == [f"'{name}", "-1.5"]


def test_a_late_column_is_empty_in_earlier_rows(tmp_path):
    with write_table(tmp_path / "t.csv", ["name", "a"]) as table:
        table.add({"name": 'Kø, "细胞"\n', "a": np.array([1, 2**40])}, n_rows=2)
        table.add({"name": "x", "b": 1e-9})
    name = 'Kø, "细胞"\n'
    assert read(tmp_path / "t.csv") == [["name", "a", "b"], [name, "1", ""], [name, str(2**40), ""], ["x", "", "1e-09"]]


def test_an_interrupted_table_leaves_nothing(tmp_path):
    with pytest.raises(KeyboardInterrupt), write_table(tmp_path / "t.csv", ["a"]):
        raise KeyboardInterrupt
    assert list(tmp_path.iterdir()) == []
