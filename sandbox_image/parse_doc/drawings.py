"""Read the words and figures in charts and SmartArt diagrams, which Word, Excel and PowerPoint store alike."""

import math
from collections.abc import Iterator
from contextlib import suppress

from parse_doc.package import A, Element, flag, integer, unescape

_C = "{http://schemas.openxmlformats.org/drawingml/2006/chart}"
_CX = "{http://schemas.microsoft.com/office/drawing/2014/chartex}"
"""The charts of Office 2016, such as a waterfall."""
_DIAGRAM = "{http://schemas.openxmlformats.org/drawingml/2006/diagram}"
_LONGEST_LABEL = 120


def chart_text(root: Element) -> list[str]:
    """Give a chart's titles, then a line for each series. They are not yet escaped."""
    lines = [_words(title) for title in root.iter(f"{_C}title", f"{_CX}title")]
    date1904 = any(flag(system, "val", default=True) for system in root.iter(f"{_C}date1904"))
    for series, categories, figures in _series(root):
        across, up = _axis_formats(root, series)
        # A label's format beats the cell's. An axis rounds its own marks, so it only tells a share from a number.
        labelled = _format(series.find("{*}dLbls"), series.find("{*}dataLabels"), series.find("../{*}dLbls"))
        # A pie's labels and a 100% chart's axis format each point's share of the whole, and not its value.
        switches = [*series.iterfind(f"{_C}dLbls/{_C}showPercent"), *series.iterfind(f"../{_C}dLbls/{_C}showPercent")]
        is_pie = series.find(f"../{_C}axId") is None
        shares = is_pie and any(flag(switch, "val", default=True) for switch in switches[:1])
        is_stacked = series.find(f"../{_C}grouping[@val='percentStacked']") is not None
        labels = _points(categories, across, date1904)
        values = _points(figures, None if shares else labelled, date1904, "%" in (up or "") and not is_stacked)
        for index, share in _shares(figures).items() if shares else ():
            values[index] += f" ({_figure(str(share), labelled if '%' in (labelled or '') else '0%', False, False)})"
        for index, size in _points(series.find(f"{_C}bubbleSize"), None, date1904).items():
            values[index] = f"{values.get(index, '')} (size {size})"
        pairs = (f"{labels[index]} = {value}" if labels.get(index) else value for index, value in values.items())
        lines.append(f"{_words(series.find('{*}tx'))[:_LONGEST_LABEL] or 'Series'}: {'; '.join(pairs)}")
    return [line for line in lines if line]


def diagram_text(root: Element) -> list[str]:
    """Give a line for each node in a diagram's data part. They are not yet escaped."""
    return [text for node in root.iter(f"{_DIAGRAM}pt") if (text := _words(node))]


def _series(root: Element) -> Iterator[tuple[Element, Element | None, Element | None]]:
    """Yield each series with its categories and its values."""
    for series in root.iter(f"{_C}ser"):
        categories = next(series.iterchildren(f"{_C}cat", f"{_C}xVal"), None)
        yield series, categories, next(series.iterchildren(f"{_C}val", f"{_C}yVal"), None)
    sets = {data.get("id"): data for data in root.iter(f"{_CX}data")}
    for series in root.iter(f"{_CX}series"):
        for link in () if flag(series, "hidden") else series.iterchildren(f"{_CX}dataId"):
            if (data := sets.get(link.get("val"))) is not None:
                yield series, data.find(f"{_CX}strDim"), data.find(f"{_CX}numDim")


def _axis_formats(root: Element, series: Element) -> list[str | None]:
    axes = {link.get("val"): link.getparent() for link in root.iterfind(f".//{_C}crossAx/../{_C}axId")}
    return [*(_format(axes.get(link.get("val"))) for link in series.iterfind(f"../{_C}axId")), None, None][:2]


def _format(*holders: Element | None) -> str | None:
    """Find the first number format that the chart sets for itself, and does not take from the cells."""
    formats = (item for holder in holders if holder is not None for item in holder.iterchildren("{*}numFmt"))
    return next((item.get("formatCode") for item in formats if not flag(item, "sourceLinked")), None)


def _points(holder: Element | None, code: str | None, date1904: bool, percent: bool = False) -> dict[int, str]:
    """Give each point's text by its index. A category on several levels starts with the outer ones."""
    if holder is None:
        return {}
    found: dict[int, str] = {}
    for depth, level in enumerate(list(holder.iter("{*}lvl")) or [holder]):
        own = level.get("formatCode") or level.findtext(f".//{_C}formatCode")
        is_number = holder.tag == f"{_CX}numDim" or next(holder.iter(f"{_C}numRef", f"{_C}numLit"), None) is not None
        texts = {}
        for point in level.iter("{*}pt"):
            text = unescape(point.findtext(f"{_C}v") or point.text or "")
            if is_number:
                text = _figure(text, code or point.get("formatCode") or own, date1904, percent)
            texts[integer(point.get("idx"))] = " ".join(text.split())[:_LONGEST_LABEL]
        outer = ""
        # An outer label stands only at the first of the points that it spans.
        for index in sorted({*found, *texts}):
            outer = texts.get(index) or (outer if depth else "")
            found[index] = f"{outer} {found.get(index, '')}".strip()
    return found


def _shares(figures: Element | None) -> dict[int, float]:
    with suppress(ValueError, ZeroDivisionError):
        points = () if figures is None else figures.iter(f"{_C}pt")
        sizes = {integer(point.get("idx")): abs(float(point.findtext(f"{_C}v", ""))) for point in points}
        total = sum(sizes.values())
        return {index: size / total for index, size in sizes.items()}
    return {}


def _figure(text: str, code: str | None, date1904: bool, percent: bool) -> str:
    from parse_doc.excel.number_formats import show

    with suppress(ValueError):
        if math.isfinite(value := float(text)) and code not in (None, "", "General"):
            return show(value, code, date1904)[0]
        return f"{100 * value:.10g}%" if percent else f"{value:.15g}"
    return text


def _words(element: Element | None) -> str:
    """Give the rich text under `element` on one line, or else the text that it took from cells."""
    if element is None:
        return ""
    parts = element.iter(f"{A}p", f"{A}br", f"{A}t")
    text = "".join(part.text or "" if part.tag == f"{A}t" else " " for part in parts)
    return " ".join(unescape(text.strip() or " ".join(cell.text or "" for cell in element.iter("{*}v"))).split())
