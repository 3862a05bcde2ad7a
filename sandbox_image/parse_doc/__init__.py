"""Turn a document into the text that a lawyer sees on opening it: no less, and nothing hidden."""

from parse_doc.formats import SOURCE_SUFFIXES, may_need_program, parse, parse_bytes
from parse_doc.limits import cap_resources
from parse_doc.model import Changes, Options, Parsed, ParseError, ProgramError

# Keys the text cache and is part of a score's fingerprint: raise it whenever any file's text changes.
VERSION = "3"

__all__ = [
    "SOURCE_SUFFIXES",
    "VERSION",
    "Changes",
    "Options",
    "ParseError",
    "Parsed",
    "ProgramError",
    "cap_resources",
    "may_need_program",
    "parse",
    "parse_bytes",
]
