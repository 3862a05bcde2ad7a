import base64
import gzip
import io
import json
import random
import re

import pytest
from PIL import Image
from playwright.sync_api import expect

from harvey_lab.reports import publish
from parse_doc import markup
from support.run_folders import add_rollout, add_unscored, criterion, start_run, write_run

HOSTILE = "</script><img src=x onerror=\"document.title='run'\"><!--<script>"


def noise(seed, characters):
    return random.Random(seed).randbytes(characters // 2).hex()


def packed(run):
    return re.findall(r'data-encoding="gzip">([^<]*)<', (run / "report.html").read_text())


def unpack(blob):
    return json.loads(gzip.decompress(base64.b64decode(blob)))


def test_a_large_run_is_cut_to_its_budget_and_keeps_the_reasons_for_failure(tmp_path):
    folder = start_run(tmp_path, [f"tax/{n}" for n in range(20)])
    for n in range(20):
        results = (criterion(1, "F", reasoning=noise(n, 2_000)),)
        messages = [{"role": "tool", "content": noise(-n, 200_000)}, {"role": "assistant", "content": "Done."}]
        add_rollout(folder, f"tax/{n}", "F", criteria_results=results, memo=noise(n + 99, 74_000), messages=messages)
    publish(tmp_path, megabytes=0.4)
    blobs = packed(tmp_path)
    assert 300_000 < sum(map(len, blobs)) <= 410_000
    assert len(blobs) == 20
    for n, blob in enumerate(blobs):
        detail = unpack(blob)
        [(kept, _)], cut = detail["deliverables"][0]["text"]
        assert detail["criteria"][0]["reasoning"] == [noise(n, 2_000), 0]
        assert cut > 0
        assert kept == noise(n + 99, 74_000)[:-cut]
        assert detail["transcript"][1]["content"] == ["Done.", 0]


def test_a_rollout_with_many_failures_gets_the_room_to_explain_them(tmp_path):
    folder = start_run(tmp_path, [f"tax/{n}" for n in range(10)])
    failures = tuple(criterion(n, "F", reasoning=noise(n, 1_000)) for n in range(50))
    add_rollout(folder, "tax/0", "F" * 50, criteria_results=failures, memo=noise(0, 74_000))
    for n in range(1, 10):
        add_rollout(folder, f"tax/{n}", "P", memo=noise(n, 74_000))
    publish(tmp_path, megabytes=0.2)
    assert [result["reasoning"][1] for result in unpack(packed(tmp_path)[0])["criteria"]] == [0] * 50


def test_a_long_transcript_keeps_its_end_unless_its_task_is_asked_for_whole(tmp_path, command):
    folder = start_run(tmp_path, ["tax/a", "tax/b"])
    messages = [{"role": "tool", "content": noise(n, 10_000)} for n in range(300)]
    for task in folder.manifest.tasks:
        add_rollout(folder, task, "F", messages=messages)
    command("report", tmp_path, "--max-mb", "0.02", "--whole", "tax/b")
    cut, whole = ([message["content"][0] for message in unpack(blob)["transcript"]] for blob in packed(tmp_path))
    assert (cut[0], cut[-1][:200]) == ("", messages[-1]["content"][:200])
    assert whole == [message["content"] for message in messages]


def test_a_damaged_transcript_is_reported_and_costs_nothing_else(tmp_path):
    folder = write_run(tmp_path, {"tax/a": "PF"})
    folder.rollout("tax/a", 1).episode_file.write_bytes(b"torn")
    assert publish(tmp_path).reward == 0.5
    assert "episode.json.gz is damaged" in (tmp_path / "report.html").read_text()


@pytest.mark.slow
def test_a_reader_can_click_through_the_report_and_the_leaderboard(tmp_path, page, command):
    run = tmp_path / "run"
    others = [f"ip/{n}" for n in range(60)]
    folder = start_run(run, ["tax/worst", "tax/lost", *others], model=HOSTILE)
    redline = markup.deleted("ten", "Ann") + markup.inserted("thirty", "Ann") + markup.comment("Why?", "Bo")
    call = {"name": "bash", "arguments": json.dumps({"command": "ls documents"})}
    rollout = add_rollout(
        folder,
        "tax/worst",
        "PFF",
        title=HOSTILE,
        criteria_results=(criterion(1, "P"), criterion(2, "F", reasoning=HOSTILE), criterion(3, "F")),
        unverified_quotes=("words that no source has",),
        memo=redline + markup.escape("{++typed++}[Eve]") + HOSTILE,
        messages=[{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "content": noise(0, 400_000)}],
    )
    (rollout.output / "page.html").write_text(HOSTILE)
    add_unscored(folder, "tax/lost", error="The sandbox was lost.")
    for task in others:
        add_rollout(folder, task, "PP")
    publish(run, megabytes=4)

    page.goto((run / "report.html").as_uri())
    rows, pane = page.locator("#list tbody tr"), page.locator("#pane")
    expect(page.locator("h1")).to_have_text(HOSTILE)
    expect(page.locator("#chart circle")).to_have_count(61)
    page.get_by_role("button", name="Next", exact=True).click()
    expect(rows).to_have_count(12)
    page.locator("#list").get_by_role("button", name="Reward").click()
    expect(rows.first).to_contain_text("tax/worst")
    page.keyboard.press("/")
    page.keyboard.type("TAX")
    expect(rows).to_have_count(2)

    rows.first.get_by_role("button").press("Enter")
    expect(pane.locator(".criterion .chip")).to_have_text(["fail", "fail", "pass"])
    expect(pane.locator(".criterion").first.locator(".prose")).to_have_text(["PASS if point 2 is made.", HOSTILE])
    expect(pane).to_contain_text("words that no source has")
    page.get_by_role("tab", name="Verdicts").press("ArrowRight")
    expect(pane.locator("del, ins, .comment")).to_have_text(["tenAnn", "thirtyAnn", "Bo: Why?"])
    page.keyboard.press("ArrowRight")
    expect(pane).to_contain_text("page.html")
    expect(pane.get_by_role("link")).to_have_text(["memo.md"])
    page.keyboard.press("ArrowRight")
    expect(pane).to_contain_text("command: ls documents")
    expect(pane.locator(".cut")).to_contain_text("more characters in episode.json.gz")
    expect(pane).to_contain_text("--whole tax/worst")
    page.get_by_role("tab", name="Verdicts").click()
    page.keyboard.press("j")
    expect(pane).to_contain_text("The sandbox was lost.")
    page.reload()
    expect(pane).to_contain_text("The sandbox was lost.")
    page.keyboard.press("Escape")
    expect(pane).to_be_hidden()

    body = page.locator("body")
    light = body.evaluate("body => getComputedStyle(body).backgroundColor")
    page.emulate_media(color_scheme="dark")
    expect(body).not_to_have_css("background-color", light)
    page.get_by_role("button", name="Light / dark").click()
    expect(body).to_have_css("background-color", light)

    rivals = [
        write_run(tmp_path / name, dict.fromkeys(folder.manifest.tasks, verdicts), model=name).path
        for name, verdicts in (("weak", "PF"), ("strong", "PP"))
    ]
    command("leaderboard", run, *rivals, "-o", tmp_path / "board")
    page.goto((tmp_path / "board" / "index.html").as_uri())
    expect(page.locator(".ranking b")).to_have_text(["strong", "weak", HOSTILE])
    expect(page.locator(".unranked")).to_contain_text("incomplete")
    page.locator(".ranking").get_by_role("button", name="Mean reward").click()
    expect(page.locator(".ranking b").first).to_have_text("weak")
    page.get_by_text("Mean reward by area").click()
    expect(page.locator(".heat").first).to_be_visible()
    expect(page.locator("img")).to_have_count(0)


@pytest.mark.slow
def test_a_phone_shows_the_scores_and_every_tab_without_scrolling_sideways(tmp_path, page, command):
    run = write_run(tmp_path / "run", {"tax/a": "PF", "tax/b": "PP"}, model="vendor/model-large").path
    command("report", run)
    command("leaderboard", run, "-o", tmp_path / "board")
    page.set_viewport_size({"width": 390, "height": 1200})
    page.goto((tmp_path / "board" / "index.html").as_uri())
    expect(page.locator(".ranking td.strong")).to_be_in_viewport(ratio=0.99)
    page.goto((run / "report.html").as_uri())
    assert page.locator("#chart text").first.bounding_box()["height"] >= 11
    page.locator("#list tbody tr").first.get_by_role("button").click()
    expect(page.get_by_role("tab").last).to_be_in_viewport(ratio=0.99)


def picture(seed, side):
    file = io.BytesIO()
    Image.frombytes("L", (side, side), random.Random(seed).randbytes(side * side)).save(file, "PNG")
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"


def shown_to_the_model(*urls):
    return {"role": "tool", "content": [{"type": "image_url", "image_url": {"url": url}} for url in urls]}


def test_pictures_are_kept_whole_or_not_at_all_and_within_the_budget(tmp_path):
    pictures = [picture(n, 150) for n in range(20)]
    add_rollout(start_run(tmp_path, ["tax/a"]), "tax/a", "F", messages=list(map(shown_to_the_model, pictures)))
    publish(tmp_path, megabytes=0.1)
    (blob,) = packed(tmp_path)
    kept = [message["images"][0][0] for message in unpack(blob)["transcript"] if message["images"][0][0]]
    assert kept and kept == pictures[-len(kept) :]
    assert len(blob) <= 125_000


@pytest.mark.slow
@pytest.mark.parametrize("megabytes", [64, 0.02])
def test_the_transcript_shows_each_compaction_and_the_pictures_even_when_it_is_cut(tmp_path, page, megabytes):
    work = [{"role": "assistant", "content": noise(n, 1_000)} for n in range(200)]
    notes, start = {"role": "assistant", "content": "Clause 4 is done."}, {"role": "user", "content": "Go on."}
    seen = shown_to_the_model(picture(0, 20), "http://127.0.0.1:9/x.png", "data:image/svg+xml;base64,AAAA")
    trace = {
        "nodes": [{"message": m, "sampled": m["role"] == "assistant"} for m in [notes, start, *work, seen, start]],
        "info": {"compactions": [{"notes": 0, "start": 1}, {"start": 203}]},
    }
    add_rollout(start_run(tmp_path, ["tax/a"]), "tax/a", "F").save_episode(json.dumps({"traces": [trace]}).encode())
    publish(tmp_path, megabytes=megabytes)
    page.goto((tmp_path / "report.html").as_uri() + "#rollout=tax/a/1&tab=transcript")
    expect(page.locator(".compaction .chip")).to_have_text(["Compaction 1 of 2", "Compaction 2 of 2"])
    expect(page.locator(".compaction")).to_contain_text(["Clause 4 is done.", "wrote no notes"])
    expect(page.locator("#pane img")).to_have_js_property("naturalWidth", 20)
    expect(page.get_by_text("earlier messages")).to_have_count(int(megabytes < 1))
