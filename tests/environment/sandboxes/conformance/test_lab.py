"""The `lab` module inside a sandbox, with a plain function in the sub-model's place."""

import asyncio
import copy

import pytest

from harvey_lab.errors import LabError, SandboxUnavailableError
from harvey_lab.sandboxes.client import Sandbox
from harvey_lab.sandboxes.connection import connect
from harvey_lab.settings import SandboxSettings
from lab_tools import frames
from lab_tools.lab import Failed
from support.firm_files import picture_of, saved_as
from support.processes import PATIENCE
from support.sandboxes import bash, make_documents

pytestmark = pytest.mark.asyncio(loop_scope="module")


async def python(box, code):
    return await bash(box, f"python - <<'END'\nfrom lab import documents, ask, Failed\n{code}\nEND")


async def shout(prompt):
    return Failed("It was refused.") if prompt == "no" else prompt.upper()


async def test_documents_maps_every_source_to_what_read_shows(box, documents):
    assert await python(box, "print(list(documents), 'absent' in documents)") == f"{sorted(documents.files)} False\n"
    for name in ("lease.docx", "documents/mail/Offer [final].eml", "broken.xlsx"):
        assert await python(box, f"print(documents[{name!r}], end='')") == await box.call("read", {"file_path": name})
    assert "TypeError" in await python(box, "documents['a'] = 'b'")


async def test_documents_parses_where_no_cache_is_as_in_another_harnesss_container(launcher, documents, box):
    code = "print(len(documents), documents['lease.docx'], documents['broken.xlsx'])"
    async with Sandbox(await connect(launcher, SandboxSettings(), documents=documents.root), SandboxSettings()) as bare:
        assert await python(bare, code) == await python(box, code)


@pytest.mark.slow
async def test_parse_doc_does_not_read_a_scan_a_second_time(launcher, tmp_path):
    documents = make_documents(tmp_path, {"scan.png": saved_as(picture_of("The deposit is due"), "PNG")})
    async with await launcher.open(documents, SandboxSettings()) as box:
        printed = await bash(box, "PATH=/nowhere $(type -p parse-doc) documents/scan.png")
        assert "The deposit is due" in printed and list(box.given) == ["scan.png"]


async def test_coverage_counts_each_character_that_was_given_out_once(launcher, documents):
    async with await launcher.open(documents, SandboxSettings()) as box:
        await python(box, "list(documents), 'lease.docx' in documents, documents['broken.xlsx']")
        await box.call("read", {"file_path": "absent.txt"})
        assert box.given == {}
        for offset in (0, 2, 8):
            await box.call("read", {"file_path": "lines.txt", "offset": offset, "limit": 3})
        assert box.given == {"lines.txt": 7 * 7 + 8}
        await bash(box, "cd documents; for f in h*.docx broken.xlsx; do parse-doc $f; done")
        length = await python(box, "print(len(documents['lines.txt']))")
        assert box.given == {"lines.txt": int(length), "hub.docx": len("Plain text staged under a Word name.\n")}


async def test_ask_answers_in_order_and_puts_a_failure_in_its_slot(box):
    seen = []

    async def backwards(prompt):
        seen.append(prompt[:5])
        await asyncio.sleep(0.05 / len(seen))
        return await shout(prompt)

    await box.enable((), ask=backwards)
    code = """
a = ask(["é" * 500_000, "no", "é" * 500_001, *(f"p{n}" for n in range(600))])
print(a[0] == "É" * 500_000, a[1], isinstance(a[2], Failed), a[3:] == [f"P{n}" for n in range(600)], ask([]))"""
    assert await python(box, code) == "True Failed('It was refused.') True True []\n"
    assert seen == ["ééééé", "no", *(f"p{n}" for n in range(600))]
    for bad, said in (("['a'] * 10_001", "10,000 prompts"), ("'a'", "list of prompts"), ("['a', 1]", "must be a str")):
        assert said in await python(box, f"ask({bad})")
    assert len(seen) == 602
    await box.enable(())
    assert "has no sub-model" in await python(box, "ask(['a'])")


async def test_a_background_job_is_answered_between_calls(box):
    asked = asyncio.Queue()

    async def note(prompt):
        asked.put_nowait(prompt)
        return "fine"

    await box.enable((), ask=note)
    await bash(box, "(sleep 0.2; python -c \"import lab; lab.ask(lab.ask(['first']))\") &")
    async with asyncio.timeout(PATIENCE):
        assert [await asked.get(), await asked.get()] == ["first", "fine"]


async def test_whatever_is_sent_to_the_socket_is_only_ever_a_prompt(box):
    seen = []

    async def keep(prompt):
        seen.append(prompt)
        return "kept"

    await box.enable((), ask=keep)
    forged = b"".join(frames.encode({"id": n, "seconds": -99}, b"forged") for n in range(20))
    code = f"""
import os, socket
def send(data):
    with socket.socket(socket.AF_UNIX) as s:
        s.connect("\\0" + os.environ["LAB_SOCKET"])
        try:
            s.sendall(data); s.shutdown(socket.SHUT_WR); return s.recv(99)
        except OSError:
            return b""
forged = {forged!r}
junk = [forged, b"", b"?cut short", b"=../../etc\\0", b"?" + bytes(5 << 20)]
print([send(message) for message in [*junk, b"?" + forged + b"\\0"]])"""
    assert await python(box, code) == "[b'', b'', b'', b'', b'', b'+kept']\n"
    assert seen == [forged.decode(errors="replace")] and "../../etc" not in box.given


async def test_waiting_for_the_sub_model_is_not_the_agents_time_but_sleep_is(launcher):
    async def slow(prompt):
        await asyncio.sleep(1.5)
        return "late"

    async with await launcher.open(None, SandboxSettings(bash_timeout=1)) as box:
        await box.enable((), ask=slow, sub_calls=1)
        command = "python -c \"import lab; print(lab.ask(['a']))\""
        assert (await box.run("bash", {"command": command}, lifetime=1)).text == "['late']\n" and box.seconds < 1
        assert "timed out" in await bash(box, command), "past the limit, asking must not buy time"
        await box.enable((), ask=shout, sub_calls=1)
        assert "timed out" in await bash(box, f"{command}; sleep 999")


async def test_an_outage_is_raised_on_the_host_and_the_agent_cannot_catch_it(launcher):
    async def down(prompt):
        raise LabError("The provider is down.")

    async with await launcher.open(None, SandboxSettings()) as box:
        await box.enable((), ask=down)
        with pytest.raises(LabError, match="provider is down"):
            await python(box, "try: ask(['a'])\nexcept BaseException: print('caught')")


async def test_an_image_with_other_tools_than_the_model_is_told_of_is_refused(launcher):
    old = copy.copy(launcher)
    old.facts = launcher.facts.model_copy(update={"tools_version": "v1"})
    with pytest.raises(SandboxUnavailableError, match="harvey-lab image build"):
        await old.open(None, SandboxSettings())
