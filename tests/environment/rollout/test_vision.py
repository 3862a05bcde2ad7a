import base64
import io
import random

import pytest
from PIL import Image

from harvey_lab import open_rollout
from harvey_lab.settings import SandboxSettings
from support.command_line import harvey_lab, records, run_flags
from support.model import ScriptedModel, call, fail
from support.pdfs import pdf_with, text_at
from support.sandboxes import launcher_of, make_documents

RED, BLUE, WHITE = (255, 0, 0), (0, 0, 255), (255, 255, 255)


def picture(kind, size=(64, 48), colour=RED, mode="RGB", **options):
    Image.new(mode, size, colour).save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def decoded(url):
    head, _, data = url.partition(";base64,")
    image = Image.open(io.BytesIO(base64.b64decode(data)))
    assert head == f"data:image/{image.format.lower()}"
    return image


def colour_of(image):
    return pytest.approx(image.getpixel((image.width // 2, image.height // 2)), abs=6)


@pytest.fixture(params=["local", pytest.param("docker", marks=pytest.mark.slow)])
def reading(request, tmp_path):
    """Reads files in a sandbox that has `vision`. Each call is a name, or the arguments."""

    async def read(files, *calls):
        async with await launcher_of(request.param).open(make_documents(tmp_path, files), SandboxSettings()) as box:
            await box.enable(("vision",))
            return [await box.run("read", {"file_path": c} if isinstance(c, str) else c) for c in calls or files]

    return read


async def test_every_kind_of_picture_is_shown_whatever_its_name(reading):
    files = {f"{kind}.dat": picture(kind) for kind in ("PNG", "JPEG", "GIF", "WEBP", "TIFF", "BMP")}
    files["cmyk.jpg"] = picture("JPEG", colour=(0, 255, 255, 0), mode="CMYK")
    for name, outcome in zip(files, await reading(files), strict=True):
        image = decoded(*outcome.images)
        assert (image.size, colour_of(image)) == ((64, 48), RED)
        assert outcome.text == f"[/workspace/documents/{name}, as an image of 64 by 48 pixels.]"


async def test_a_picture_is_shown_as_a_viewer_shows_it_at_a_size_that_providers_take(reading):
    turned = Image.Exif()
    turned[0x0112] = 6
    Image.frombytes("RGB", (800, 600), random.Random(0).randbytes(1_440_000)).save(noise := io.BytesIO(), "BMP")
    files = {
        "large.jpg": picture("JPEG", (4000, 3000)),
        "thin.png": picture("PNG", (6000, 3)),
        "turned.jpg": picture("JPEG", exif=turned),
        "clear.png": picture("PNG", colour=(0, 0, 0, 0), mode="RGBA"),
        "deep.png": picture("PNG", colour=32_896, mode="I;16"),
        "noise.bmp": noise.getvalue(),
    }
    large, thin, turned, clear, deep, noise = (decoded(*outcome.images) for outcome in await reading(files))
    assert (large.size, thin.size, turned.size, noise.format) == ((1154, 866), (2000, 32), (48, 64), "JPEG")
    assert (colour_of(clear), colour_of(deep)) == (WHITE, (128, 128, 128))


async def test_a_scan_is_shown_page_by_page_and_other_pdfs_when_a_page_is_asked_for(reading):
    files = {
        "scan.pdf": picture("PDF", save_all=True, append_images=[Image.new("RGB", (64, 48), BLUE)]),
        "typed.pdf": pdf_with(text_at(72, 700, "The rent is due.")),
        "note.txt": "BM is the tenant.",
    }
    pages = [("scan.pdf", 2), ("scan.pdf", 3), ("typed.pdf", 1), ("note.txt", 1), ("note.txt", 2), ("scan.pdf", 0)]
    first, typed, second, past, drawn, note, no_pages, zero = await reading(
        files, "scan.pdf", "typed.pdf", *({"file_path": name, "page": page} for name, page in pages)
    )
    assert (colour_of(decoded(*first.images)), colour_of(decoded(*second.images))) == (RED, BLUE)
    assert first.text.startswith("[Page 1 of 2 of ") and first.text.endswith("read it with page=2.]")
    assert past.text.endswith("page 3 is past the end: the last page is 2.")
    assert "The rent is due." in typed.text and typed.images == ()
    page = decoded(*drawn.images)
    assert 950_000 < page.width * page.height <= 1_000_000 and page.convert("L").getextrema()[0] < 100
    assert (note.text, no_pages.text[:26]) == ("BM is the tenant.", "Error: `page` is for a PDF")
    assert zero.text == "Error: `page` must be a page's number, at least 1."


async def test_a_bad_picture_is_an_error_that_names_the_cause(reading):
    files = {"cut.png": picture("PNG")[:60], "bomb.png": picture("PNG", (14_000, 14_000), 0, "1"), "a.pdf": "%PDF-1"}
    cut, bomb, pdf = await reading(files, "cut.png", "bomb.png", {"file_path": "a.pdf", "page": 1})
    assert cut.text == "Error: cannot show /workspace/documents/cut.png: the picture is damaged or cut short."
    assert bomb.text.endswith("too many pixels to open.") and pdf.text.endswith("damaged, or needs a password.")
    assert cut.images == bomb.images == pdf.images == ()


def test_a_users_loop_gets_the_image_after_the_tool_messages_and_only_with_the_setting(memo, memo_tasks):
    (memo_tasks / "law/memo/documents/plan.png").write_bytes(picture("PNG"))
    with open_rollout(**memo, vision=True) as rollout:
        result, shown = rollout.step(call("read", file_path="plan.png").message)
        assert (result["role"], shown["role"]) == ("tool", "user")
        assert [part["image_url"]["url"] for part in shown["content"]] == list(rollout.images)
        assert colour_of(decoded(*rollout.images)) == RED and "as an image" in rollout.messages[0]["content"]
    with open_rollout(**memo) as rollout:
        assert rollout.call("read", {"file_path": "plan.png"}) == "[A picture in which OCR found no text]"
        assert rollout.call("read", {"file_path": "plan.png", "page": 1}).startswith("Error: read has no parameter")
        assert "ModuleNotFoundError" in rollout.call("bash", {"command": "python -c 'import PIL'"})


@pytest.mark.parametrize(("taken", "context"), [(0, "stop"), (0, "compact"), (1, "stop")])
def test_a_provider_that_takes_no_image_at_all_is_an_error(memo_tasks, word_judge, tmp_path, taken, context):
    def script(request):
        if str(request.body).count("data:image/") > taken:
            return fail(400, f"At most {taken} image(s) may be provided in one prompt.")
        return call("read", file_path="plan.png")

    (memo_tasks / "law/memo/documents/plan.png").write_bytes(picture("PNG"))
    with ScriptedModel(script) as model:
        flags = run_flags(memo_tasks, tmp_path / "run", model, word_judge, vision=True, context=context, max_turns=5)
        ended = harvey_lab(*flags, expect=0 if taken else 1)
    assert [record.reward for record in records(tmp_path / "run")] == [0 if taken else None]
    assert ("turn `vision` off" in " ".join(ended.text.split())) == (not taken)
