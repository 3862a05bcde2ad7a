"""Bounds on what one file may cost. Each is far above real use, and a file past one is refused by name."""

import resource
import signal
import time

from parse_doc.model import ParseError

MB = 1024 * 1024

MAX_FILE_BYTES = 200 * MB
MAX_UNPACKED_BYTES = 1024 * MB
MAX_PART_BYTES = 128 * MB
MAX_PARTS = 20_000
MAX_XML_NODES = 6_000_000
"""Tags and attributes in a part that is parsed whole: each takes far more memory than its few bytes of text."""
MAX_NESTING = 32
"""Tables, text boxes and fields inside one another."""
MAX_EMBEDDING = 5
"""Files inside files: attachments, and documents embedded in a Word file."""
MAX_SCANNED_PAGES = 500
MAX_CELLS = 2_000_000
MAX_TEXT_CHARS = 50_000_000
MAX_MEMORY_BYTES = 1536 * MB
MAX_CPU_SECONDS = 60


class OutOfTime(BaseException):
    """Not an `Exception`, so that a reader's own recovery from bad content cannot swallow it."""


def cap_resources() -> None:
    """Cap the memory and CPU time of this process, which should do nothing but parse one file.

    Past either cap, `parse` raises `ParseError`. Native code that never returns is killed a little later.
    """

    def stop(signal_number: int, frame: object) -> None:
        raise OutOfTime

    signal.signal(signal.SIGXCPU, stop)
    deadline = int(time.process_time()) + MAX_CPU_SECONDS
    _lower(resource.RLIMIT_CPU, deadline, deadline + 5)
    # RLIMIT_AS would also count the address space that threads and allocators reserve but never use.
    _lower(resource.RLIMIT_DATA, MAX_MEMORY_BYTES, MAX_MEMORY_BYTES)
    _lower(resource.RLIMIT_CORE, 0, 0)


def check_size(what: str, size: int, limit: int) -> None:
    if size > limit:
        raise ParseError(f"too large: {what} is {size / MB:,.1f} MB, and the limit is {limit // MB:,} MB")


def check_count(what: str, count: int, limit: int) -> None:
    if count > limit:
        raise ParseError(f"too large: it has more than the limit of {limit:,} {what}")


def check_nesting(what: str, depth: int, limit: int = MAX_NESTING) -> None:
    if depth > limit:
        raise ParseError(f"too deeply nested: {what} go past the limit of {limit} levels")


def _lower(limit: int, soft: int, hard: int) -> None:
    old_soft, old_hard = resource.getrlimit(limit)
    if old_soft != resource.RLIM_INFINITY:
        soft = min(soft, old_soft)
    if old_hard != resource.RLIM_INFINITY:
        hard = min(hard, old_hard)
    resource.setrlimit(limit, (soft, hard))
