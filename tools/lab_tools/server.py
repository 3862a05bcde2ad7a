"""The request loop: one request at a time, until the host's end of stdin closes."""

import json
import os
import sys
from functools import partial

from lab_tools import layout, paths, staging
from lab_tools.children import Children, describe
from lab_tools.confine import confine
from lab_tools.errors import Cancelled, ChildError, HostGone, TimeUp, ToolError
from lab_tools.files import Files
from lab_tools.frames import Frame, Header
from lab_tools.reading import Reader
from lab_tools.relay import Relay
from lab_tools.shell import Shell
from lab_tools.texts import Texts
from lab_tools.wire import Wire


def serve(uid: int, processes: int, memory_mb: int) -> None:
    # Ending the agent means killing every process of its user, which is safe only if that user is ours alone.
    if os.getpid() != 1 and os.geteuid() != 0:
        sys.exit("The tool server must start as root or as the first process of a sandbox.")
    os.umask(0o022)
    wire = Wire()
    try:
        # Only this phase runs as root, and nothing of the agent's takes part in it.
        header, body = wire.next_request()
        while header["op"] == "append":
            staging.append_files(header["pieces"], body)
            wire.reply({})
            header, body = wire.next_request()
        staging.lay_out()
        texts = Texts.in_sandbox()
        relay = Relay(wire, texts.note_given)
        children = Children(wire, relay)
        filtered = confine(uid, processes, memory_mb)
        os.makedirs(layout.OUTPUT, exist_ok=True)
        os.chdir(layout.WORKSPACE)
        server = Server(wire, children, relay, texts, header["seconds"], header["max_chars"], filtered)
        try:
            wire.reply({})
            server.run()
        finally:
            children.kill_all()
    except HostGone:
        os._exit(0)


class Server:
    def __init__(
        self, wire: Wire, children: Children, relay: Relay, texts: Texts, seconds: float, max_chars: int, filtered: bool
    ) -> None:
        self._filtered, self._relay, self._texts = filtered, relay, texts
        self._wire, self._children, self._seconds, self._max_chars = wire, children, seconds, max_chars
        self._files = Files(wire.streams)
        self._shell = Shell(children, seconds, max_chars, relay.address)
        self._reader = Reader(self._files, children, texts, seconds, max_chars)
        self._options: list[str] = []

    def run(self) -> None:
        while True:
            header, body = self._wire.next_request(self._children.idle)
            try:
                self._wire.raise_if_cancelled()
                self._children.begin(header.get("lifetime"))
                self._reply(*self._call(header) if header["op"] == "call" else ({}, self._answer(header, body)))
            except Cancelled:
                pass
            except TimeUp:
                self._reply({"time_up": True})
            except Exception as error:
                self._reply({"error": describe(error)})
            del header, body  # or an idle server would hold its last request, however large

    def _reply(self, header: Header, body: bytes = b"") -> None:
        self._relay.flush()
        seconds = self._children.stopwatch.stop()
        self._wire.reply({**header, "seconds": seconds, "given": self._texts.newly_given()}, body)

    def _answer(self, request: Header, body: bytes) -> bytes:
        match request["op"]:
            case "enable":
                self._options, self._files.deliverables = request["options"], request["deliverables"]
                self._relay.calls_left = request["sub_calls"]
            case "append":
                staging.append_files(request["pieces"], body)
            case "placeholders":
                staging.make_placeholders(request["entries"])
            case "parse_sources":
                from lab_tools.sources import parse_sources

                return json.dumps(parse_sources(self._children, request["names"], request["hidden"])).encode()
            case "inventory":
                from lab_tools.inventory import SECONDS, take_inventory

                return self._children.run(lambda: take_inventory(self._shell.environment), SECONDS)
            case "filtered":
                return b"yes" if self._filtered else b""
            case _:
                return self._collect(request)
        return b""

    def _call(self, request: Header) -> Frame:
        """The body is the text, then an image of `image_bytes`."""
        staging.restore_access(layout.WORKSPACE)
        tool, arguments = request["tool"], request["arguments"]
        self._reader.source_chars = request.get("source_chars", self._max_chars)
        if tool == "read" and "vision" in self._options:
            text, image = self._reader.look(**arguments)
            return {"image_bytes": len(image)}, text.encode(errors="replace") + image
        return {}, self._use(tool, arguments).encode(errors="replace")

    def _use(self, tool: str, arguments: Header) -> str:
        match tool:
            case "bash":
                return self._shell.bash(**arguments)
            case "read":
                return self._reader.read(**arguments)
            case "write":
                return self._files.write(**arguments)
            case "edit":
                return self._files.edit(**arguments)
        # Imported here, before the fork, each is loaded once and only if it is used.
        if tool == "glob" or "glob" in arguments:
            import wcmatch.glob  # noqa: F401
        from lab_tools.search import Search

        def find() -> str:
            if tool == "glob":
                return paths.glob(arguments["pattern"], arguments.get("path"), self._max_chars, self._listed)
            return Search(self._files, self._texts, self._max_chars).grep(**arguments)

        try:
            return self._children.run(lambda: find().encode(errors="replace"), self._seconds).decode()
        except ChildError as error:
            raise ToolError(f"the search did not finish: {error}. Simplify `pattern` or narrow `path`.") from None

    def _listed(self, shown: str) -> str:
        """Make `glob`'s row for a file."""
        if "reminders" not in self._options:
            return shown
        if cached := self._texts.path_of(os.path.realpath(path := layout.absolute(shown))):
            return f"{shown} ({self._texts.char_count(self._texts.name_of(cached)):,} characters)"
        return f"{shown} ({os.path.getsize(path):,} bytes)"

    def _collect(self, request: Header) -> bytes:
        from lab_tools import collection

        match request["op"]:
            case "survey":
                if request["final"]:
                    self._children.kill_all()
                return collection.survey(request["names"])
            case "fetch":
                return collection.fetch(request["path"])
            case "parse_deliverable":
                options = request["path"], request["max_chars"], request["accepted_view"], request["cells"]
                parse = partial(collection.parse_deliverable, *options)
                return self._children.run_until_not_killed(parse, request["seconds"])
        raise ValueError(f"unknown request {request['op']!r}")
