"""The `parse-doc` command. It uses argparse because it runs in the sandbox, where start-up time counts."""

import argparse
import gc
import sys
from collections.abc import Callable

from parse_doc import VERSION, Options, ParseError, cap_resources, parse
from parse_doc.markup import drawn


def main(known_text: Callable[[str, bool], str | None] = lambda path, hidden: None) -> int:
    """Run the command. `known_text` may spare parsing a file, with its changes shown, a second time."""
    parser = argparse.ArgumentParser(
        prog="parse-doc",
        description="Print the text that a lawyer sees in an Office file, a PDF, an email, a picture or a text file.",
    )
    parser.add_argument("file", metavar="FILE")
    parser.add_argument(
        "--changes",
        choices=("show", "accept", "reject"),
        default="show",
        help="mark tracked changes (the default), or give the text with all of them accepted or rejected",
    )
    parser.add_argument("--hidden", action="store_true", help="also show hidden content, labelled")
    parser.add_argument("--json", action="store_true", help="print text, kind, hidden_chars, blank and version as JSON")
    parser.add_argument("--version", action="version", version=f"%(prog)s {VERSION}")
    arguments = parser.parse_args()

    if arguments.changes == "show" and not arguments.json and (text := known_text(arguments.file, arguments.hidden)):
        _write(text.removesuffix("\n"))
        return 0
    cap_resources()
    # Nearly all that is made lives to the end, so frequent collections would find nothing.
    gc.set_threshold(100_000)
    try:
        parsed = parse(arguments.file, Options(changes=arguments.changes, hidden=arguments.hidden))
    except ParseError as error:
        print(drawn(f"parse-doc: {arguments.file}: {error}"), file=sys.stderr)
        if arguments.json:
            _write_json(error=str(error))
        return 2
    # The process is about to end, so freeing the document piece by piece would only cost time.
    gc.freeze()
    if arguments.json:
        _write_json(text=parsed.text, kind=parsed.kind, hidden_chars=parsed.hidden_chars, blank=parsed.blank)
    elif parsed.text:
        _write(parsed.text.removesuffix("\n"))
    return 0


def _write_json(**fields: object) -> None:
    import json

    _write(json.dumps({**fields, "version": VERSION}, ensure_ascii=False))


def _write(text: str) -> None:
    """Always in UTF-8, whatever the locale, and quietly if the reader is `head` and has left."""
    try:
        with open(sys.stdout.fileno(), "wb", closefd=False) as output:
            output.write(f"{text}\n".encode(errors="replace"))
    except BrokenPipeError:
        pass
