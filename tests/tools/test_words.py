import re

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from lab_tools.words import loosened, searchable

quick = settings(derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow])
MARKS = ["{++", "++}", "{--", "--}", "[Ann]", "{>>", "<<}", "**", "_", "\\", "\n", "\r", "# ", "(x)", "\u2028", "a"]


@quick
@given(st.lists(st.sampled_from(MARKS) | st.text(max_size=2)).map("".join))
def test_the_readings_follow_the_text_line_for_line(text):
    whole = searchable(text, "a.txt")
    assert whole.startswith(text) and (whole.count("\n") + 1) % (text.count("\n") + 1) == 0


@quick
@given(st.text("a'’\"“-–[]^\\ ", max_size=12))
def test_a_loosened_pattern_still_finds_the_text_that_it_spells(text):
    assert re.fullmatch(loosened(re.escape(text)), text)
    assert not text or re.fullmatch(loosened(f"[{re.escape(text)}]+"), text)
