"""What capable models do with the tools, and must not be tripped by."""

import json
import re
import unicodedata

import pytest

from harvey_lab.sandboxes.collection import CollectRequest
from harvey_lab.settings import SandboxSettings
from harvey_lab.tasks.sources import open_source
from harvey_lab.tasks.store import store_contents
from support.sandboxes import bash, make_documents

pytestmark = [
    pytest.mark.asyncio(loop_scope="module"),
    # None of this depends on how the files reach a sandbox.
    pytest.mark.parametrize("launcher", ["local", "docker"], indirect=True),
]

MARKED = """# 1. Definitions

**“Change of Control”** means a <u>sale</u> of the Seller’s shares – or a merger.[^1]

Rent is {--ten--}[Ann]{++nine++}[Ann] dollars,\u00a0{==due==}{>>Bob: why?<<} {++in advance ++}[Ann]*monthly*.

The last line.
"""


async def test_every_ordinary_sequence_of_calls_ends_well(launcher, shared_data):
    for name, case in json.loads((shared_data / "ordinary/tools.json").read_text()).items():
        documents = store_contents({path: text.encode() for path, text in sorted(case["documents"].items())})
        async with await launcher.open(documents, SandboxSettings()) as box:
            last = [await box.call(*call) for call in case["calls"]][-1]
        assert all(text in last for text in case["see"]), (name, last)
        assert not any(text in last for text in case["unseen"]), (name, last)


# Ripgrep takes the first form. Only Python's `re` takes the second.
@pytest.mark.parametrize("form", ["{}", "{}(?!never)"])
async def test_grep_finds_the_words_that_a_lawyer_sees_and_shows_the_line_that_read_does(box, form):
    await box.call("write", {"file_path": "a.md", "content": MARKED})
    lines = MARKED.split("\n")
    cases = {
        r"^1\. Def": [0],
        '"Change of Control" (means|shall mean)': [2],
        r"\“Change[^']+['] ?s": [2],
        r"(?-i:a) sale of the Seller's shares - or a merger\.$": [2],
        "is nine dollars, due in advance monthly": [4],
        "is ten dollars, due monthly": [4],
        r"\{\+\+nine|Bob: why|\*\*": [2, 4],
        "e": [0, 2, 4, 6],
        "^$": [1, 3, 5, 7],
        "is nine dollars, due monthly": [],
    }
    for pattern, numbers in cases.items():
        asked = {"pattern": form.format(pattern), "path": "a.md"}
        expected = "\n".join(f"a.md:{number}:{lines[number]}" for number in numbers) or "No matches."
        assert await box.call("grep", {**asked, "output_mode": "content"}) == expected, pattern
        assert not numbers or await box.call("grep", {**asked, "output_mode": "count"}) == f"a.md:{len(numbers)}"


async def test_grep_gives_context_and_its_pages_hold_every_match_once(box):
    await box.call("write", {"file_path": "a.md", "content": "a\n\nb\n\nhit\n\nc\nhit\nd\ne\n"})
    found = await box.call("grep", {"pattern": "hit", "path": "a.md", "context": 1})
    assert found == "a.md-2-b\na.md:4:hit\na.md-6-c\na.md:7:hit\na.md-8-d"

    offset, rows = 0, []
    while offset is not None:
        asked = {"pattern": "^line.*7$", "path": "lines.txt", "context": 1, "offset": offset}
        rows += (page := await box.call("grep", asked)).splitlines()
        offset = (cut := re.search(r"Continue with offset=(\d+)", page)) and int(cut[1])
    assert [row for row in rows if ".txt:" in row] == [f"documents/lines.txt:{n}:line {n}" for n in range(7, 2000, 10)]
    assert "1 more files, of 2." in await box.call("grep", {"pattern": "(?i)the rent", "limit": 1})
    assert (
        await box.call("grep", {"pattern": "(?i)the rent", "glob": "!*.{docx,xlsx}"})
        == "documents/mail/Offer [final].eml"
    )


async def test_the_sources_cache_lets_grep_find_a_bold_defined_term(launcher, shared_data):
    task = open_source(str(shared_data / "lab/tasks")).store("corporate-ma/extract-change-of-control-provisions")
    async with await launcher.open(task.documents, SandboxSettings()) as box:
        found = await box.call("grep", {"pattern": '"Change of Control" (means|shall mean)', "output_mode": "content"})
        for name, number, line in (row.split(":", 2) for row in found.splitlines()):
            shown = await box.call("read", {"file_path": name, "offset": int(number), "limit": 1})
            assert line[:200] in shown and "**" in line
        for name in task.documents.files:
            assert "[Output cut" not in await box.call("read", {"file_path": name})
    assert len(found.splitlines()) == 6


async def test_a_source_comes_whole_unless_the_window_or_the_user_says_otherwise(launcher, tmp_path):
    text = "A clause of some forty characters, é ok\n" * 3000
    documents = make_documents(tmp_path, {"long.txt": text, "longer.txt": text + "More.\n"})
    async with await launcher.open(documents, SandboxSettings()) as box:
        assert await box.call("read", {"file_path": "long.txt"}) == text
        assert "offset=3000" in await box.call("read", {"file_path": "longer.txt"})
        assert "offset=1500" in (await box.run("read", {"file_path": "long.txt"}, room=60_000)).text
        assert "offset=1000" in (await box.run("read", {"file_path": "long.txt"}, room=0)).text
        await bash(box, "cp documents/long.txt mine.txt")
        assert "offset=1000" in await box.call("read", {"file_path": "mine.txt"})
    async with await launcher.open(documents, SandboxSettings(max_output_chars=40_000)) as box:
        assert "offset=1000" in await box.call("read", {"file_path": "long.txt"})


async def test_a_path_means_the_same_in_every_tool(box):
    name = unicodedata.normalize("NFD", "Lessor’s file/Café – notice.MD")
    await box.call("write", {"file_path": f"$OUTPUT_DIR/{name}", "content": "one\r\ntwo\r\n"})
    typed = "Lessor's file/Café - notice.MD"
    for path in (typed, f"output/{typed}", f"${{WORKSPACE_DIR}}/output/{typed}", f"~/../workspace/output/{typed}"):
        assert await box.call("read", {"file_path": path}) == "one\r\ntwo\r\n"
        assert await box.call("grep", {"pattern": "two$", "path": path}) == f"output/{name}"
        assert "Replaced 1" in await box.call("edit", {"file_path": path, "old_string": "e\nt", "new_string": "e\nt"})
    for pattern in (f"output/{typed}", "output/**/*.md", "$OUTPUT_DIR/*/*", "./output/*/*", "{output,none}/*/*"):
        assert await box.call("glob", {"pattern": pattern}) == f"output/{name}", pattern
    await box.call("edit", {"file_path": typed, "old_string": "two", "new_string": "2\n3"})
    assert await box.call("read", {"file_path": typed}) == "one\r\n2\r\n3\r\n"
    assert (
        await box.call("grep", {"pattern": "one", "path": "/workspace", "glob": "output/**/*.md"}) == f"output/{name}"
    )
    assert "read-only" in await box.call("edit", {"file_path": "lines.txt", "old_string": "line", "new_string": ""})


async def test_glob_sums_up_a_large_tree_by_folder(box):
    await bash(box, "cd output; mkdir -p a/x a/y b; touch a/{x,y}/file-{100..399}.docx a/x/z.PDF b/index.xlsx")
    assert (await box.call("glob", {"pattern": "output/**"})).splitlines()[:-1] == [
        "output/a/x/ (301 files: 300 .docx, 1 .pdf)",
        "output/a/y/ (300 files: 300 .docx)",
        "output/b/index.xlsx",
    ]


async def test_write_says_when_a_deliverable_is_in_the_wrong_folder(box):
    await box.enable((), ["memo.md"])
    for path, warned in (("memo.md", True), ("output/a/memo.md", True), ("output/memo.md", False), ("a.md", False)):
        said = await box.call("write", {"file_path": path, "content": "x"})
        assert ("put it at /workspace/output/memo.md" in said) == warned


async def test_a_check_of_the_deliverables_leaves_background_jobs_running(box):
    await bash(box, "sleep 999 & echo $! > pid")
    assert (await box.check(CollectRequest(names=("memo.md",)))).deliverables[0].status == "missing"
    assert await bash(box, "kill -0 $(cat pid) && echo alive") == "alive\n"


@pytest.mark.parametrize("form", ["{}", "{}(?!never)"])
async def test_grep_finds_a_phrase_that_wraps_once_and_joins_no_rows(box, form):
    lines = [
        "[line 1]   The Lender may act upon a Change of",
        "",
        "[line 2]   control, unless it has waived the non-",
        "> compete, which survives any later Change",
        "> of control. So does a Change of control.",
        "Lease of the northern unit      Change of",
        "control                         none",
    ]
    for name in ("a.txt", "a.csv"):
        await box.call("write", {"file_path": name, "content": "\n".join(lines)})

    async def grep(pattern, path="a.txt"):
        return await box.call("grep", {"pattern": form.format(pattern), "path": path, "output_mode": "content"})

    assert await grep("Change of control") == (
        f"a.txt:0:The Lender may act upon a Change of control, unless it has waived the non-\na.txt:4:{lines[4]}"
    )
    assert (await grep("non-compete")).startswith("a.txt:2:control, unless")
    assert await grep("unless") == f"a.txt:2:{lines[2]}"
    assert await grep("non-compete", "a.csv") == "No matches."


async def test_a_filter_may_be_a_list_or_a_folder_and_one_that_fits_nothing_says_so(box):
    for glob in ("*.pdf,*.eml", "*.{pdf, eml}", "mail/"):
        assert await box.call("grep", {"pattern": "rent", "glob": glob}) == "documents/mail/Offer [final].eml"
    assert await box.call("glob", {"pattern": "documents/mail/"}) == "documents/mail/Offer [final].eml"
    assert "none was searched" in await box.call("grep", {"pattern": "rent", "glob": ".eml"})


async def test_write_replaces_the_file_that_read_would_find(box):
    for name in ("O’Neil.md", "O'Neil.md"):
        await box.call("write", {"file_path": f"output/{name}", "content": name})
    assert await bash(box, "tail -v output/*") == "==> output/O’Neil.md <==\nO'Neil.md"
