import io
import os
import tarfile

import pytest

from harvey_lab.sandboxes.collection import CollectRequest, best_effort, collect_archive, collect_folder, near_misses
from harvey_lab.settings import SandboxSettings
from support.sandboxes import docx_bytes, launcher_of

SETTINGS = SandboxSettings()


def statuses(collection):
    return [(found.status, found.text.strip()) for found in collection.deliverables]


def archive_of(*members):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as archive:
        for name, content, *kind in members:
            member = tarfile.TarInfo(name)
            if kind:
                member.type, member.linkname = kind[0], content
            else:
                member.size = len(content)
            archive.addfile(member, None if kind else io.BytesIO(content))
    return file.getvalue()


async def test_links_and_fifos_in_a_folder_are_never_followed(tmp_path):
    (tmp_path / "secret.md").write_text("the host's own")
    (output := tmp_path / "output").mkdir()
    (output / "link.md").symlink_to(tmp_path / "secret.md")
    (output / "up").symlink_to(tmp_path)
    os.mkfifo(output / "pipe.md")
    (output / "large.md").write_text("word " * 1_000_000)
    with open(output / "huge.md", "wb") as huge:
        huge.truncate(10 << 30)
    (output / "memo.docx").write_bytes(docx_bytes("Memo"))
    names = ("link.md", "pipe.md", "large.md", "huge.md", "up/secret.md", "memo.docx")
    collection = await collect_folder(launcher_of("local"), output, CollectRequest(names=names), SETTINGS)
    assert statuses(collection) == [*[("unreadable", "")] * 4, ("missing", ""), ("ok", "Memo")]
    assert "over the limit of 600,000" in collection.deliverables[2].problem


async def test_an_absent_folder_has_missing_deliverables(tmp_path):
    collection = await collect_folder(launcher_of("local"), tmp_path / "no", CollectRequest(names=("a.md",)), SETTINGS)
    assert statuses(collection) == [("missing", "")]


async def test_a_hostile_archive_writes_only_regular_files_inside_the_folder(tmp_path):
    tar = archive_of(
        ("./memo.md", b"memo"),
        ("./copy.md", "./memo.md", tarfile.LNKTYPE),
        ("../escape.md", b"x"),
        (f"{tmp_path}/absolute.md", b"x"),
        ("link.md", str(tmp_path), tarfile.SYMTYPE),
        ("link.md/through.md", b"x"),
        ("memo.md/below.md", b"x"),
        ("hard.md", "/etc/passwd", tarfile.LNKTYPE),
        ("n" * 300, b"x"),
        *[(f"a{number}", b"") for number in range(2500)],
    )
    request = CollectRequest(names=("memo.md", "copy.md", "link.md", "hard.md", "escape.md"))
    collection = await collect_archive(launcher_of("local"), tar, request, SETTINGS, tmp_path / "output")
    assert statuses(collection) == [
        ("ok", "memo"),
        ("ok", "memo"),
        ("unreadable", ""),
        ("unreadable", ""),
        ("missing", ""),
    ]
    assert sorted(str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*.md")) == [
        "output/copy.md",
        "output/memo.md",
    ]


@pytest.mark.parametrize(("length", "first"), [(0, "missing"), (100, "missing"), (1100, "ok")])
async def test_what_follows_the_damage_in_an_archive_is_missing(length, first):
    tar = archive_of(("a.md", b"a"), ("b.md", b"b"))[:length]
    collection = await collect_archive(launcher_of("local"), tar, CollectRequest(names=("a.md", "b.md")), SETTINGS)
    assert [found.status for found in collection.deliverables] == [first, "missing"]


@pytest.mark.parametrize(
    "stray", ["Risk-Memo.DOCX", "risk_memo.docx", "risk-memo.md", "risk-memo-final.docx", "a/risk-memo.docx"]
)
def test_a_near_miss_is_found_among_working_files(stray):
    assert near_misses(["risk-memo.docx"], ["risk-memo.py", "notes.docx", stray]) == [stray]
    assert near_misses(["risk-memo.docx"], ["risk-memo.py", "notes.docx"]) == []


def test_best_effort_gives_each_name_its_closest_file_of_the_same_type():
    names = ["cover-memo.docx", "issues-memo.docx", "model.xlsx", "letter.md"]
    chosen = best_effort(names, ["issues_memo_v2.docx", "memo.docx", "output.xlsx", "letter.txt"])
    assert chosen == {
        "issues-memo.docx": "issues_memo_v2.docx",
        "cover-memo.docx": "memo.docx",
        "model.xlsx": "output.xlsx",
    }
    assert best_effort(["memo.docx"], ["a.docx", "b.docx"]) == {}
