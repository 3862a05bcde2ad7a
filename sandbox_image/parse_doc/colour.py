"""Office's colours and themes, and whether text in one colour can be seen on another."""

import colorsys
import re
from functools import lru_cache

from parse_doc.package import A, Element, integer

Colour = tuple[int, int, int]

WHITE: Colour = (255, 255, 255)
BLACK: Colour = (0, 0, 0)

MIN_POINTS = 4.0
"""Smaller text is a smudge on the page. The small print of real contracts is 6 points or more."""

_MIN_CONTRAST = 1.25
_MIN_CHANNEL_GAP = 110

# fmt: off
_OFFICE_NAMES = {
    "darkblue": "000080", "darkcyan": "008080", "darkgreen": "008000", "darkmagenta": "800080", "darkred": "800000",
    "darkyellow": "808000", "darkgray": "808080", "lightgray": "C0C0C0", "window": "FFFFFF", "windowtext": "000000",
    "black": "000000", "white": "FFFFFF", "yellow": "FFFF00",
}
_THEME_ALIASES = {
    "tx1": "dk1", "text1": "dk1", "dark1": "dk1", "bg1": "lt1", "background1": "lt1", "light1": "lt1",
    "tx2": "dk2", "text2": "dk2", "dark2": "dk2", "bg2": "lt2", "background2": "lt2", "light2": "lt2",
    "hyperlink": "hlink", "followedHyperlink": "folHlink",
}
# fmt: on


def parse_colour(value: str | None) -> Colour | None:
    """Read `RRGGBB`, Excel's `AARRGGBB`, a name of Office's, or a colour in CSS. None for `auto` and anything else."""
    value = (value or "").strip().lower()
    digits = _OFFICE_NAMES.get(value, value.removeprefix("#"))
    if re.fullmatch("(?:[0-9a-fA-F]{2}){3,4}", digits):
        red, green, blue = bytes.fromhex(digits[-6:])
        return red, green, blue
    return None if value in ("", "auto", "none") else css_colour(value)


@lru_cache(maxsize=4096)
def css_colour(value: str, under: Colour = WHITE) -> Colour | None:
    """Read a colour as a browser does. `under` shows through any transparency."""
    from tinycss2.color4 import Color, parse_color

    found = parse_color(value)
    if not isinstance(found, Color) or found.space not in ("srgb", "hsl", "hwb"):
        return None
    red, green, blue = (round(255 * min(1, max(0, channel or 0))) for channel in found.to("srgb").coordinates)
    return mix((red, green, blue), under, found.alpha)


@lru_cache(maxsize=4096)
def invisible(text: Colour, background: Colour) -> bool:
    """Too alike in both brightness and hue to read: #EEEEEE on white is, while yellow or #D9D9D9 on white is not."""
    darker, lighter = sorted((_luminance(text), _luminance(background)))
    gap = max(abs(one - other) for one, other in zip(text, background, strict=True))
    return (lighter + 0.05) / (darker + 0.05) < _MIN_CONTRAST and gap < _MIN_CHANNEL_GAP


def mix(top: Colour, under: Colour, share: float) -> Colour:
    """`top` laid over `under`, covering `share` of it."""
    share = min(1.0, max(0.0, share))
    red, green, blue = (round(one * share + other * (1 - share)) for one, other in zip(top, under, strict=True))
    return red, green, blue


def tint(colour: Colour, amount: float) -> Colour:
    """Lighten toward white (up to 1) or darken toward black (down to -1), as Excel's `tint` does."""
    return _relight(colour, 1 - abs(amount), max(amount, 0.0))


class Theme:
    """A document's colour scheme, from the root of its theme part."""

    def __init__(self, root: Element | None, mapping: dict[str, str] | None = None) -> None:
        """`mapping` is the document's own choice of slot for a role, such as `{"bg1": "dk1"}`."""
        self._mapping = mapping or {}
        self._colours = {"dk1": BLACK, "lt1": WHITE}
        scheme = None if root is None else root.find(f"{A}themeElements/{A}clrScheme")
        for slot in () if scheme is None else scheme:
            if colour := self.drawing_colour(slot):
                self._colours[_local_name(slot)] = colour

    def colour(self, name: str | None) -> Colour | None:
        """A slot's colour, by any of its names: `lt1`, `bg1`, `background1`, `accent2`."""
        name = self._mapping.get(name or "", name or "")
        return self._colours.get(_THEME_ALIASES.get(name, name))

    def drawing_colour(self, holder: Element | None, under: Colour = WHITE) -> Colour | None:
        """The DrawingML colour in `holder`, such as an `a:solidFill`. `under` shows through any transparency."""
        if holder is None or not len(holder):
            return None
        choice = holder[0]
        settings = _attributes(choice)
        match _local_name(choice):
            case "schemeClr":
                colour = self.colour(settings.get("val"))
            case "scrgbClr":
                red, green, blue = (round(255 * min(1, abs(_share(settings.get(key)))) ** (1 / 2.2)) for key in "rgb")
                colour = red, green, blue
            case "hslClr":
                hue = integer(settings.get("hue")) / 21_600_000
                colour = _from_hls(hue, _share(settings.get("lum")), _share(settings.get("sat")))
            case _:
                colour = parse_colour(settings.get("lastClr") or settings.get("val"))
        if colour is None:
            return None
        for change in choice:
            share = _share(_attributes(change).get("val"))
            match _local_name(change):
                case "lumMod":
                    colour = _relight(colour, share, 0)
                case "lumOff":
                    colour = _relight(colour, 1, share)
                case "tint":
                    colour = mix(colour, WHITE, share)
                case "shade":
                    colour = mix(colour, BLACK, share)
                case "alpha":
                    # Word's text effects store transparency under the name that DrawingML uses for opacity.
                    colour = mix(colour, under, share if change.tag == f"{A}alpha" else 1 - share)
        return colour


def _luminance(colour: Colour) -> float:
    """Relative luminance, as WCAG defines it."""
    red, green, blue = (c / 255 / 12.92 if c <= 10 else ((c / 255 + 0.055) / 1.055) ** 2.4 for c in colour)
    return float(0.2126 * red + 0.7152 * green + 0.0722 * blue)


def _relight(colour: Colour, scale: float, offset: float) -> Colour:
    hue, lightness, saturation = colorsys.rgb_to_hls(*(channel / 255 for channel in colour))
    return _from_hls(hue, lightness * scale + offset, saturation)


def _from_hls(hue: float, lightness: float, saturation: float) -> Colour:
    channels = colorsys.hls_to_rgb(hue, min(1.0, max(0.0, lightness)), min(1.0, max(0.0, saturation)))
    red, green, blue = (round(channel * 255) for channel in channels)
    return red, green, blue


def _share(value: str | None) -> float:
    """Strict files write `50%` where others write `50000`."""
    return integer(value[:-1]) / 100 if value and value.endswith("%") else integer(value) / 100_000


def _local_name(element: Element) -> str:
    return str(element.tag).rpartition("}")[2]


def _attributes(element: Element) -> dict[str, str]:
    return {name.rpartition("}")[2]: value for name, value in element.items()}
