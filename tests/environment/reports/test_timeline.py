import json
from datetime import timedelta

import pytest
from playwright.sync_api import expect

from harvey_lab.records.folder import RunFolder
from harvey_lab.records.model import Cost, RolloutRecord, Start
from harvey_lab.reports import publish
from harvey_lab.reports.leaderboard import build_leaderboard
from lab_rubric.results import Spend
from support.run_folders import START, write_run


def add(folder, task, second, reward, *, group=None, use=None, dollars=0.5, **metrics):
    """A rollout that takes ten seconds."""
    rollout = RunFolder(folder).add_rollout(
        Start(task=task, at=START + timedelta(seconds=second), group=group, use=use)
    )
    record = RolloutRecord(
        status="unjudged" if reward is None else "scored",
        task=task,
        rollout=1,
        reward=reward,
        metrics={f"lab_{name}": value for name, value in metrics.items()},
        cost=Cost(wall_clock_seconds=10, model=Spend(dollars=dollars)),
    )
    rollout.save_record(record)


def train(folder, steps=40):
    """A group of four a step, on three tasks in turn. From half way, the rewards are all 1."""
    for step in reversed(range(steps)):
        for member in range(4):
            reward = 1 if step >= steps / 2 else member % 2
            metrics = {
                "deliverable_chars": 100 * step + 100,
                "copied_share": step / 100,
                "flags_material": 1,
                "flags_minor": 2,
            }
            add(folder, f"law/{step % 3}", 60 * step + member, reward, **metrics)


def test_each_stretch_has_the_means_of_the_rollouts_that_began_in_it(tmp_path):
    train(tmp_path)
    publish(tmp_path)
    over_time = json.loads((tmp_path / "summary.json").read_text())["over_time"]
    assert (over_time["groups"], over_time["equal_groups"], over_time["equal_share"]) == (40, 20, 0.5)
    names = ("reward", "deliverable_chars", "copied_share", "flags_material", "flags_minor", "dollars", "equal_share")
    first, *_, last = ([stretch[name] for name in names] for stretch in over_time["stretches"])
    assert (first, last) == ([0.5, 100, 0, 1, 2, 0.5, 0], [1, 4000, 0.39, 1, 2, 0.5, 1])


@pytest.mark.parametrize(
    ("rollouts", "equal", "groups"),
    [
        pytest.param([("a", 0, 1), ("a", 1, 1), ("a", 60, 0), ("a", 61, 1)], 1, 2, id="two steps on one task"),
        pytest.param([("a", 0, 1), ("a", 20, 1), ("b", 40, 0), ("b", 60, 1)], 1, 2, id="back to back"),
        pytest.param([("a", 0, 1), ("b", 20, 0), ("a", 40, 1), ("b", 60, 1)], 1, 2, id="tasks in turn"),
        pytest.param([("a", 0, 1), ("a", 1, None), ("a", 2, 1), ("b", 3, 0), ("b", 4, None)], 1, 1, id="no score"),
    ],
)
def test_groups_are_found_from_when_rollouts_ran(rollouts, equal, groups, tmp_path):
    for rollout in rollouts:
        add(tmp_path, *rollout)
    over_time = publish(tmp_path).over_time
    assert (over_time.equal_groups, over_time.groups) == (equal, groups)


def test_named_groups_are_believed(tmp_path):
    for second, (group, reward) in enumerate([("x", 0), ("y", 1), ("x", 0), ("y", 1)]):
        add(tmp_path, "a", second, reward, group=group)
    assert publish(tmp_path).over_time.equal_groups == 2


def test_what_is_unknown_is_not_drawn_as_zero(tmp_path):
    add(tmp_path, "a", 0, None, dollars=None)
    (stretch,) = publish(tmp_path).over_time.stretches
    assert (stretch.reward, stretch.dollars, stretch.flags_material, stretch.equal_share) == (None,) * 4


def test_a_policy_that_stops_handing_in_does_not_look_cured(tmp_path):
    add(tmp_path, "a", 0, 1, deliverable_chars=9_000, copied_share=0.9, flags_material=2)
    add(tmp_path, "a", 60, 0, deliverable_chars=0, copied_share=0, flags_material=0, missing_deliverables=1)
    summary = publish(tmp_path)
    shown = [
        (s.missing_share, s.copied_share, s.deliverable_chars, s.flags_material) for s in summary.over_time.stretches
    ]
    assert shown == [(0, 0.9, 9_000, 2), (1, None, None, None)]
    assert summary.metrics["lab_copied_share"] == 0.9


def test_held_out_rollouts_have_a_line_of_their_own_and_form_no_group(tmp_path):
    for second, (use, reward) in enumerate([("train", 0), ("train", 1), ("eval", 1), ("eval", 1)]):
        add(tmp_path, use, second, reward, use=use)
    over_time = publish(tmp_path).over_time
    assert [(s.reward, s.held_out_reward) for s in over_time.stretches] == [(0, None), (1, None), (None, 1), (None, 1)]
    assert (over_time.groups, over_time.equal_groups) == (1, 0)
    (saved, _) = (tmp_path / "rollouts/eval").iterdir()
    assert f'"folder":"rollouts/eval/{saved.name}"' in (tmp_path / "report.html").read_text()


def test_an_ordinary_run_has_no_timeline(tmp_path):
    assert publish(write_run(tmp_path, {"law/a": "PP PF"}).path).over_time is None


@pytest.mark.slow
@pytest.mark.parametrize("width", [1280, 360])
def test_the_page_draws_six_charts(width, page, tmp_path):
    train(tmp_path)
    publish(tmp_path)
    page.set_viewport_size({"width": width, "height": 900})
    page.goto((tmp_path / "report.html").as_uri())
    assert [chart.locator("circle").count() for chart in page.locator("#over-time figure").all()] == [
        40,
        40,
        40,
        80,
        40,
        40,
    ]
    first, last = (page.locator("#over-time-reward circle").nth(place).bounding_box() for place in (0, -1))
    assert first["x"] < last["x"] < width and first["y"] > last["y"]
    page.locator("#over-time-reward circle").last.click()
    expect(page.locator("#list tbody tr")).to_contain_text(["law/0"] * 4)
    expect(page.locator("#count")).to_have_text("4 of 160 rollouts")
    assert "20 of 40 groups (50.0%)" in page.inner_text("#over-time")


def test_a_training_folder_is_not_ranked(tmp_path):
    add(tmp_path, "a", 0, 1)
    (data_set,) = build_leaderboard([tmp_path], 0.05).data_sets
    assert data_set.boards[0].entries[0].rank is None
