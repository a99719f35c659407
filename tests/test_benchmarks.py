"""The harness's arithmetic and its page. Nothing here holds a time against a target."""

import sys

import pytest

from kit import ROOT, linux_only

pytestmark = linux_only


@pytest.fixture(autouse=True)
def _importable(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")


def test_the_page_and_the_chart_are_those_of_the_kept_results():
    import report

    for path, text in report.pages().items():
        assert path.read_text() == text, "run `python benchmarks/run.py --render`"


def test_sides_take_turns_and_a_failing_command_is_no_result(tmp_path):
    from harness import BenchmarkError, Row, Side, measure

    def side(name, code="b'1' * 60_000_000", **settings):
        return Side(name, [[sys.executable, "-Sc", code]], reset=lambda: order.append(name), **settings)

    order = []
    sides = {"ours": side("ours", minus=side("base", "")), "peer": side("peer", "")}
    measured = measure(Row("a", "A", (), lambda work: sides), 2)
    assert order == ["base", "ours", "peer"] * 2
    assert measured["peer"].megabytes < 60 < measured["ours"].megabytes
    with pytest.raises(BenchmarkError, match="exited with 3"):
        measure(Row("a", "A", (), lambda work: {"ours": side("ours", "raise SystemExit(3)")}), 1)


@pytest.mark.parametrize(("times", "holds"), [(4, True), (4.1, False)])
def test_a_target_is_judged_on_medians(times, holds):
    from harness import Figures
    from targets import faster

    sides = {"ours": Figures("", [1, 2, 90], 0, 0), "peer": Figures("", [7, 8, 9], 0, 0)}
    assert faster(times)(sides).holds == holds
