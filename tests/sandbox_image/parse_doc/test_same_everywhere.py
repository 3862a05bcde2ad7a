import json

import pytest

from harvey_lab.settings import SandboxSettings
from parse_doc import parse_bytes
from support.pdfs import pdf_with, text_at
from support.sandboxes import bash, docx_bytes, launcher_of, make_documents
from support.workbooks import saved, sheet_with


async def test_a_file_gives_the_same_text_locally_and_in_docker(tmp_path):
    sheet = sheet_with({"A1": 1200.5, "B1": "=A1*2", "C1": '=TEXT(TODAY(),"mmmm d, yyyy")', "D1": "=RAND()"})
    sheet["B1"].number_format = "$#,##0.00"
    files = {
        "lease.docx": docx_bytes("Müller pays €5 under § 4.", hidden="Side term"),
        "fees.xlsx": saved(sheet),
        "bill.pdf": pdf_with(text_at(72, 700, "Filing fee") + text_at(300, 700, "$405") + text_at(300, 686, "$9")),
    }
    documents = make_documents(tmp_path, files)
    expected = {name: parse_bytes(data, name).text for name, data in files.items()}
    assert "€5" in expected["lease.docx"] and "$2,401.00" in expected["fees.xlsx"] and "$405" in expected["bill.pdf"]

    # Through the command, since `read` would give both sandboxes one text from the shared cache.
    for kind in ("local", "docker"):
        sandbox = await launcher_of(kind).open(documents, SandboxSettings(sandbox=kind))
        try:
            texts = {name: (await bash(sandbox, f"parse-doc /workspace/documents/{name}")).strip() for name in files}
        finally:
            await sandbox.close()
        assert texts == expected, kind


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["local", "docker"])
async def test_the_ordinary_files_read_in_a_sandbox_as_they_do_here(kind, shared_data, tmp_path):
    # They need every package that the parser imports late, such as Pillow, which a sandbox keeps apart.
    folder = shared_data / "ordinary"
    files = {name: (folder / name).read_bytes() for name in json.loads((folder / "expect.json").read_text())}
    del files["stamped-scan.pdf"]  # OCR varies with tesseract's version.
    async with await launcher_of(kind).open(make_documents(tmp_path, files), SandboxSettings(sandbox=kind)) as box:
        for name, data in files.items():
            assert (await bash(box, f"parse-doc documents/{name}")).strip() == parse_bytes(data, name).text, name
