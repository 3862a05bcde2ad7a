import asyncio
import copy
import os
import pickle
import subprocess
import sys
from contextlib import ExitStack

import pytest

from harvey_lab.errors import SandboxUnavailableError
from harvey_lab.sandboxes.collection import CollectRequest
from harvey_lab.sandboxes.text_cache import convert_sources, source_texts
from harvey_lab.settings import SandboxSettings
from support.firm_files import compound_file, message, open_document, picture_of, saved_as, scan
from support.processes import PATIENCE, started
from support.sandboxes import bash, docx_bytes, launcher_of, make_documents, run_before_the_server

SETTINGS = SandboxSettings(sandbox="local")
READER = """
import asyncio, pickle, sys
from harvey_lab.sandboxes.choice import get_launcher
from harvey_lab.settings import SandboxSettings
from harvey_lab.sandboxes.text_cache import source_texts

async def main(settings=SandboxSettings(sandbox="local")):
    launcher, starts = await get_launcher(settings), []
    start = launcher.start
    launcher.start = lambda mounts: starts.append(1) or start(mounts)
    texts = await source_texts(launcher, pickle.loads(bytes.fromhex(sys.argv[1])), settings)
    print(len(starts), texts["a.txt"].strip())

asyncio.run(main())
"""


@pytest.fixture
def launcher():
    """The local launcher, counting the sandboxes that it starts."""
    real = launcher_of("local")
    counting = copy.copy(real)
    counting.starts = []
    counting.start = lambda mounts: counting.starts.append(mounts) or real.start(mounts)
    return counting


async def test_texts_leave_out_unreadable_files_and_label_hidden_text(launcher, tmp_path):
    files = {"a/lease.docx": docx_bytes("Shown", hidden="Unseen"), "bad.docx": b"PK\x03\x04" + bytes(50), "e.txt": ""}
    documents = make_documents(tmp_path, files)
    labelled = await source_texts(launcher, documents, SETTINGS)
    assert list(labelled) == ["a/lease.docx", "e.txt"] and labelled.get("bad.docx") is None
    assert "Unseen" in labelled["a/lease.docx"] and "Shown" in labelled["a/lease.docx"]


async def test_a_file_is_parsed_once_whatever_task_or_name_it_has(launcher, tmp_path):
    first = make_documents(tmp_path, {"a.txt": "parsed once", "b.txt": "only the first task's"})
    await asyncio.gather(*(source_texts(launcher, first, SETTINGS) for _ in range(8)))
    second = make_documents(tmp_path, {"copy/c.txt": "parsed once"})
    assert (await source_texts(launcher, second, SETTINGS))["copy/c.txt"].strip() == "parsed once"
    assert len(launcher.starts) == 1
    async with await launcher.open(second, SETTINGS) as box:
        assert await bash(box, "grep -rl . /texts/files") == "/texts/files/copy/c.txt\n"


async def test_a_new_parser_does_not_use_the_old_ones_text(launcher, tmp_path):
    documents = make_documents(tmp_path, {"a.txt": "two parsers"})
    await source_texts(launcher, documents, SETTINGS)
    launcher.facts = launcher.facts.model_copy(update={"parser_version": "next"})
    await source_texts(launcher, documents, SETTINGS)
    assert len(launcher.starts) == 2


async def test_a_strict_umask_does_not_hide_the_cache_from_the_sandbox(launcher, tmp_path):
    documents, usual = make_documents(tmp_path, {"deep/er/a.txt": "strict umask"}), os.umask(0o077)
    try:
        async with await launcher.open(documents, SETTINGS) as box:
            assert await bash(box, "cat /texts/files/deep/er/a.txt") in ("strict umask", "strict umask\n")
            assert await box.call("grep", {"pattern": "strict"}) == "documents/deep/er/a.txt"
    finally:
        os.umask(usual)


async def test_hundreds_of_documents_are_shared_among_sandboxes_and_batches(launcher, tmp_path):
    files = {f"{n % 7}/{n}.txt": f"document number {n}" for n in range(450)}
    texts = await source_texts(launcher, make_documents(tmp_path, files), SETTINGS)
    assert {name: text.strip() for name, text in texts.items()} == files


def test_processes_that_want_the_same_texts_parse_them_once(launcher, tmp_path):
    documents = pickle.dumps(make_documents(tmp_path, {"a.txt": "three processes"})).hex()
    command = [sys.executable, "-c", READER, documents]
    with ExitStack() as stack:
        readers = [stack.enter_context(started(command, stdout=subprocess.PIPE)) for _ in range(3)]
        printed = sorted(reader.communicate(timeout=PATIENCE)[0] for reader in readers)
    assert printed == [b"0 three processes\n", b"0 three processes\n", b"1 three processes\n"]


async def test_an_absent_program_refuses_only_those_who_need_it_and_only_until_it_is_there(
    launcher, tmp_path, monkeypatch, capsys
):
    plain = make_documents(tmp_path, {"a.msg": compound_file(message({0x1000: "No program reads this."}))})
    scanned = make_documents(tmp_path, {"a.txt": "beside a scan", "b/deed.pdf": scan(picture_of("Deed of gift"))})
    with monkeypatch.context() as without:
        run_before_the_server(without, "import os; os.environ['PATH'] = '/nowhere'")
        await convert_sources(launcher, [plain], SETTINGS)
        with pytest.raises(SandboxUnavailableError, match=r"b/deed\.pdf: .* apt-get install tesseract-ocr"):
            await convert_sources(launcher, [plain, scanned], SETTINGS)
        with pytest.raises(SandboxUnavailableError, match="tesseract"):
            await launcher.open(scanned, SETTINGS)
    capsys.readouterr()
    await convert_sources(launcher, [plain, scanned, scanned], SETTINGS)
    assert "1/1" in capsys.readouterr().err
    # The scan is not read a second time.
    run_before_the_server(monkeypatch, "import os; os.environ['PATH'] = '/nowhere'")
    assert (await source_texts(launcher, scanned, SETTINGS))["b/deed.pdf"].endswith("Deed of gift")


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["local", "docker"])
async def test_the_agent_reads_and_searches_the_files_that_firms_have(kind, tmp_path):
    # The texts differ, or the second kind would find the first one's in the cache.
    words = f"Rent is payable under the {kind} lease"
    slide = f"<draw:page><draw:frame><draw:text-box><text:p>{words}</text:p></draw:text-box></draw:frame></draw:page>"
    row = f"<table:table-row><table:table-cell><text:p>{words}</text:p></table:table-cell></table:table-row>"
    files = {
        "a.png": saved_as(picture_of(words), "PNG"),
        "b.rtf": rf"{{\rtf1 {words}}}",
        "c.odp": open_document("presentation", slide),
        "d.ods": open_document("spreadsheet", f"<table:table>{row}</table:table>"),
    }
    async with await launcher_of(kind).open(make_documents(tmp_path, files), SandboxSettings(sandbox=kind)) as box:
        assert (await box.call("grep", {"pattern": words})).split() == [f"documents/{name}" for name in files]
        assert "read by OCR" in await box.call("read", {"file_path": "a.png"})
        await bash(box, "cp documents/b.rtf output/")
        (copy,) = (await box.collect(CollectRequest(names=("b.rtf",)))).deliverables
    assert copy.status == "unreadable"
