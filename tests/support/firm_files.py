"""Build the files that firms have: scans, Outlook messages, and what LibreOffice saves in older formats."""

import io
import struct
import subprocess

import pypdfium2

from support.pdfs import pdf_with, text_at
from support.word_files import zipped

_FREE, _END, _FAT = 0xFFFFFFFF, 0xFFFFFFFE, 0xFFFFFFFD


def picture_of(*lines, size=14):
    """The top of a page with these lines, as a Pillow image."""
    content = "".join(text_at(72, 700 - 2 * size * index, line, size) for index, line in enumerate(lines))
    return pypdfium2.PdfDocument(pdf_with(content))[0].render(scale=2, grayscale=True).to_pil()


def saved_as(image, kind, **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def scan(image, stamp="", page=""):
    """A PDF whose page is `image`, with `stamp` drawn over it as real content."""
    jpeg = saved_as(image, "JPEG").hex()
    draw = f"BI /W {image.width} /H {image.height} /BPC 8 /CS /G /F [/AHx /DCT] ID {jpeg}> EI"
    # Courts wrap the filed page in a form, and then stamp it.
    return pdf_with(f"q 612 0 0 792 0 0 cm /Form Do Q {stamp}", form=draw, page=page)


def converted(folder, name, data, suffix):
    (folder / name).write_bytes(data)
    profile = f"-env:UserInstallation={(folder / 'profile').as_uri()}"
    subprocess.run(["soffice", profile, "--headless", "--convert-to", suffix, name], cwd=folder, capture_output=True)
    return (folder / name).with_suffix(f".{suffix}").read_bytes()


def open_document(kind, body):
    """An OpenDocument `text`, `spreadsheet` or `presentation`."""
    media, base = f"application/vnd.oasis.opendocument.{kind}", "urn:oasis:names:tc:opendocument:xmlns"
    names = {"office": "office", "text": "text", "table": "table", "draw": "drawing", "manifest": "manifest"}
    spaces = " ".join(f'xmlns:{prefix}="{base}:{name}:1.0"' for prefix, name in names.items())
    entries = "".join(
        f'<manifest:file-entry manifest:full-path="{path}" manifest:media-type="{holds}"/>'
        for path, holds in (("/", media), ("content.xml", "text/xml"))
    )
    content = f"<office:body><office:{kind}>{body}</office:{kind}></office:body>"
    return zipped(
        {
            "mimetype": media,
            "META-INF/manifest.xml": f"<manifest:manifest {spaces}>{entries}</manifest:manifest>",
            "content.xml": f"<office:document-content {spaces}>{content}</office:document-content>",
        }
    )


def properties(values, header=8):
    """The streams of a message, a recipient or an attachment, from its MAPI properties by id."""
    streams = {"__properties_version1.0": bytes(header)}
    for key, value in values.items():
        if isinstance(value, int):
            streams["__properties_version1.0"] += struct.pack("<HHIQ", 0x40 if value >> 32 else 3, key, 6, value)
        elif isinstance(value, str):
            streams[f"__substg1.0_{key:04X}001F"] = value.encode("utf-16-le")
        else:
            streams[f"__substg1.0_{key:04X}{'000D' if isinstance(value, dict) else '0102'}"] = value
    return streams


def message(values, recipients=(), attachments=(), header=32):
    return (
        properties(values, header)
        | {f"__recip_version1.0_#{index:08X}": properties(each) for index, each in enumerate(recipients)}
        | {f"__attach_version1.0_#{index:08X}": properties(each) for index, each in enumerate(attachments)}
    )


def compound_file(tree):
    """An OLE file (MS-CFB, version 4) of up to 4 MB. In `tree`, a dict is a storage and bytes are a stream."""
    sectors, table, small, small_table, entries = bytearray(), [], bytearray(), [], []

    def store(data, area=sectors, links=table, size=4096):
        first, count = len(links), -(-len(data) // size)
        area += data.ljust(count * size, b"\0")
        links += [*range(first + 1, first + count), _END][:count]
        return first if count else _END

    def add(name, content, sibling):
        entries.append(None)
        index, child, start = len(entries) - 1, _FREE, 0
        if isinstance(content, dict):
            for inner in sorted(content, key=lambda name: (len(name), name.upper()), reverse=True):
                child = add(inner, content[inner], child)
            kind, content = (1, b"") if index else (5, bytes(small))
            start = 0 if index else store(content)
        else:
            kind, start = 2, store(content) if len(content) >= 4096 else store(content, small, small_table, 64)
        fields = name.encode("utf-16-le"), 2 * len(name) + 2, kind, 1, _FREE, sibling, child, start, len(content)
        entries[index] = struct.pack("<64sHBBIII36xIQ", *fields)
        return index

    def packed(links, count):
        return struct.pack(f"<{count}I", *links, *[_FREE] * (count - len(links)))

    add("Root Entry", tree, _FREE)
    directory, small_links = store(b"".join(entries)), store(packed(small_table, 1024))
    sizes = 0x3E, 4, 0xFFFE, 12, 6, -(-len(entries) // 32), 1, directory, 0, 4096, small_links, 1, _END, 0
    head = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + struct.pack("<16x5H6x9I", *sizes) + packed([len(table)], 109)
    return head.ljust(4096, b"\0") + bytes(sectors) + packed([*table, _FAT], 1024)
