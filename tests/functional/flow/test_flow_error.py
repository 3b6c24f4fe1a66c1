"""A small sample of tools/flow_error.py's scenarios, and the tool's own judgement."""

import statistics

import flow_page
import pytest
from flow_error import packet_answer, trial_of
from flow_scenarios import BUDGETS_MIB, SEEDS, draw_cases
from flow_tables import (
    BOUNDS,
    Answer,
    Trial,
    clear_wins,
    errors_of,
    meets_bounds,
    report,
    wrong_winners,
)


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(scope="module")
def trials(cache):
    """The small fabrics among the first fitting seeds, with the smallest budget of bytes."""
    pairs = [draw_cases(seed, most_mib=min(BUDGETS_MIB)) for seed in SEEDS["fit"][:400]]
    return [trial_of(case, cache) for pair in pairs for case in pair if case.design.hosts <= 16]


@pytest.mark.parametrize("family", BOUNDS)
def test_the_median_and_the_worst_error_are_within_their_bounds(trials, family):
    errors, (median, worst) = errors_of(trials, family), BOUNDS[family]
    assert len(errors) >= 10
    assert statistics.median(errors) <= median, report(trials, 10)
    assert max(errors) <= worst, report(trials, 10)


def test_both_engines_name_the_same_winners(trials):
    assert len(list(clear_wins(trials))) >= 3
    assert wrong_winners(trials) == []


def test_the_packet_engines_answer_comes_from_the_cache(trials, cache):
    trial = next(each for each in trials if each.has_error)
    assert packet_answer(trial.case, cache).cpu_s == trial.packet.cpu_s > 0


def test_the_page_gets_the_tables_and_keeps_its_text(trials, tmp_path, monkeypatch):
    before = flow_page.PAGE.read_text()
    monkeypatch.setattr(flow_page, "PAGE", tmp_path / "flow.md")
    flow_page.PAGE.write_text(before)
    flow_page.write_page(trials)
    after = flow_page.PAGE.read_text()
    assert f"| MRC | {sum(each.family == 'MRC' for each in trials)} |" in after
    assert after.split("<!--")[0] == before.split("<!--")[0]
    assert after.rpartition("-->")[2] == before.rpartition("-->")[2]
    assert (tmp_path / "flow.png").stat().st_size > 1000


@pytest.mark.parametrize(
    ("flow_answers", "passes"),
    [
        ([Answer("ok", 101), Answer("ok", 118)], True),
        ([Answer("ok", 100), Answer("ok", 130)], False),  # past the worst
        ([Answer("ok", 104), Answer("ok", 121)], False),  # past the median
        ([Answer("ok", 100), Answer("failed")], False),
        ([Answer("refused"), Answer("refused")], False),  # nothing was measured
    ],
)
def test_the_tool_fails_when_a_bound_is_missed(flow_answers, passes):
    packet_answers = [Answer("ok", 100), Answer("ok", 116)]
    assert meets_bounds(list(map(Trial, draw_cases(0), packet_answers, flow_answers))) == passes


def test_a_wrong_winner_is_found():
    packet, flow = [Answer("ok", 100), Answer("ok", 116)], [Answer("ok", 108), Answer("ok", 107)]
    assert len(wrong_winners(list(map(Trial, draw_cases(0), packet, flow)))) == 1


def test_no_seed_both_fits_and_judges():
    assert not set(SEEDS["fit"]) & set(SEEDS["judge"])
