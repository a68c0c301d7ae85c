"""The guard that holds a benchmark to its published figure."""

import runpy
from pathlib import Path

import pytest

ROW = "BSD68, σ = 25/255"


@pytest.fixture
def guard():
    return runpy.run_path(str(Path(__file__).parents[1] / "benchmarks/published.py"))


def test_only_a_figure_that_has_dropped_is_named(guard):
    convex, sharp, _ = guard["figures"](ROW)[:3]
    guard["at_least"](ROW, convex - 0.01, sharp + 1)
    guard["at_most"](ROW, None, sharp - 1, allowed=0)
    assert 27 < convex < sharp and not guard["dropped"]
    guard["at_least"](ROW, None, sharp - 0.1)
    guard["at_most"](ROW, convex + 1, allowed=0.5)
    guard["at_least"](ROW, float("nan"))
    assert len(guard["dropped"]) == 3 and f"where {sharp:g} is published" in guard["dropped"][0]


def test_signs_and_thousands_are_read_and_a_missing_row_fails(guard):
    assert guard["NUMBER"].findall("1,024 s, −0.11") == ["1,024", "−0.11"]
    with pytest.raises(LookupError, match="0 rows"):
        guard["figures"]("no such row")
