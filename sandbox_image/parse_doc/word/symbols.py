"""What a character looks like in a symbol font, where its code says nothing of its shape."""

_SYMBOL = {
    **dict(zip(range(0x41, 0x5B), "ΑΒΧΔΕΦΓΗΙϑΚΛΜΝΟΠΘΡΣΤΥςΩΞΨΖ", strict=True)),
    **dict(zip(range(0x61, 0x7B), "αβχδεφγηιϕκλμνοπθρστυϖωξψζ", strict=True)),
    **dict(zip(range(0xA0, 0xC0), "€ϒ′≤⁄∞ƒ♣♦♥♠↔←↑→↓°±″≥×∝∂•÷≠≡≈…|—↵", strict=True)),
    **dict(zip(range(0xC0, 0xE0), "ℵℑℜ℘⊗⊕∅∩∪⊃⊇⊄⊂⊆∈∉∠∇®©™∏√⋅¬∧∨⇔⇐⇑⇒⇓", strict=True)),
    **dict(zip(range(0xE0, 0xE6), "◊〈®©™∑", strict=True)),
    **dict(zip(b"\"$'@\\^\xf0\xf1\xf2", "∀∃∋≅∴⊥▪〉∫", strict=True)),
}
_DINGBATS = {
    "wingdings": {
        **dict(zip(b'"(*JKLlmnopqruvwx', "✂☎✉☺😐☹●❍■□□❑❒◆❖⬥☒", strict=True)),
        **dict(zip(b"\x9f\xa1\xa7\xa8\xab\xd8\xdf\xe0\xe1\xe2\xe7\xe8\xf0", "•○▪☐★➢←→↑↓←→⇨", strict=True)),
        **dict(zip(b"\xfb\xfc\xfd\xfe", "✗✓☒☑", strict=True)),
    },
    "wingdings 2": dict(zip(b"OPQRST\xa3", "✗✓☒☑☒☒☐", strict=True)),
    "wingdings 3": {},
    "webdings": dict(zip(b"acr", "✓☐✗", strict=True)),
    "zapfdingbats": dict(zip(b"3478", "✓✔✗✘", strict=True)),
    "marlett": dict(zip(b"abr", "✓✓✗", strict=True)),
}
SYMBOL_FONTS = frozenset(("symbol", *_DINGBATS))


def symbol(code: str, font: str) -> str:
    """The character of a `w:sym`, or nothing if its code is not one."""
    valid = 0 < len(code) <= 4 and all(digit in "0123456789abcdef" for digit in code.lower())
    return as_drawn(chr(int(code, 16)), font.lower()) if valid else ""


def as_drawn(text: str, font: str) -> str:
    """`font` is in lower case. Word stores a symbol font's codes either as they are or raised by 0xF000."""
    shapes = []
    for character in text:
        code = ord(character) - 0xF000 if "\uf000" <= character <= "\uf0ff" else ord(character)
        if code > 0xFF or code <= 0x20:
            shapes.append(chr(code))
        elif font in _DINGBATS:
            shapes.append(_DINGBATS[font].get(code, "▪"))
        else:
            shapes.append(_SYMBOL.get(code, chr(code)) if font == "symbol" else chr(code))
    return "".join(shapes)
