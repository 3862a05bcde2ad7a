"""How the checker's window is shared between the sources, the work, and what is said about the work."""

from dataclasses import dataclass

from harvey_lab.models.prices import context_window
from harvey_lab.settings import JudgeSettings

UNKNOWN_WINDOW = 128_000
CHARS_A_TOKEN = 3.5
PROMPT_CHARS = 4_500
LEAST_ROOM = 2_000
PART_CHARS = 120_000
"""Holds most memos whole, and bounds a reply however long the work is."""
PART_CHARS_WITH_SEARCH = 24_000
EXCERPT_CHARS = 150_000
SOURCES_SHARE = 0.7


def room_for(settings: JudgeSettings, assignment: str = "") -> int:
    """The characters of the checker's window that neither its instructions nor its reply need."""
    (checker,) = settings.for_checker().panel
    window = settings.checker_window or context_window(checker.model, checker.base_url) or UNKNOWN_WINDOW
    tokens = window - min(2 * checker.max_tokens, window // 4)
    return max(LEAST_ROOM, int(tokens * CHARS_A_TOKEN) - PROMPT_CHARS - len(assignment))


@dataclass(frozen=True)
class WindowShares:
    """In characters. The work has no say in it, so that a task's rollouts share a prefix."""

    all_sources: int
    room: int

    @property
    def is_whole(self) -> bool:
        """Whether the sources are sent whole."""
        return self.all_sources <= SOURCES_SHARE * self.room

    @property
    def source_chars(self) -> int:
        return self.all_sources if self.is_whole else min(EXCERPT_CHARS, int(SOURCES_SHARE * self.room))

    @property
    def part_chars(self) -> int:
        return min(PART_CHARS if self.is_whole else PART_CHARS_WITH_SEARCH, (self.room - self.source_chars) * 6 // 10)

    @property
    def note_chars(self) -> int:
        """For what the rules found, or for the flags."""
        return min(PART_CHARS, self.room - self.source_chars - self.part_chars)
