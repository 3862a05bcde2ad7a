import pytest

from lab_tools.errors import ToolError
from lab_tools.schemas import TOOL_NAMES, checked_arguments, tool_schemas


def test_the_descriptions_give_the_limits_in_force():
    tools = {tool["function"]["name"]: tool["function"] for tool in tool_schemas(45, 12_000)}
    assert tuple(tools) == TOOL_NAMES == ("bash", "read", "write", "edit", "glob", "grep")
    assert "45 seconds" in tools["bash"]["description"] and "12,000 characters" in tools["read"]["description"]
    paging = ["context", "offset", "limit"]
    assert list(tools["grep"]["parameters"]["properties"]) == ["pattern", "path", "glob", "output_mode", *paging]
    assert "120,000" not in tools["read"]["description"]
    assert "40,000 characters, or 120,000 for" in tool_schemas(45, None)[1]["function"]["description"]


@pytest.mark.parametrize(
    ("tool", "arguments", "message"),
    [
        ("shell", {}, "The tools are bash"),
        ("bash", ["ls"], "JSON object"),
        ("bash", {"cmd": "ls"}, "It takes command"),
        ("bash", {"command": None}, "needs `command`"),
        ("bash", {"command": ["ls"]}, "must be a string"),
        ("bash", {"command": "a\0b"}, "NUL"),
        ("read", {"file_path": "a", "offset": "three"}, "must be an integer"),
        ("read", {"file_path": "a", "offset": True}, "must be an integer"),
        ("read", {"file_path": "a", "offset": float("nan")}, "must be an integer"),
        ("read", {"file_path": "a", "offset": -1}, "at least 0"),
        ("read", {"file_path": "a", "limit": 1e300}, "number of lines"),
        ("edit", {"file_path": "a", "old_string": "a", "new_string": "", "replace_all": "some"}, "true or false"),
        ("grep", {"pattern": "a", "output_mode": "lines"}, "one of files_with_matches"),
        ("glob", {"pattern": "a" * 20_000}, "characters long"),
    ],
)
def test_a_wrong_call_is_told_what_to_change(tool, arguments, message):
    with pytest.raises(ToolError, match=message):
        checked_arguments(tool, arguments)


@pytest.mark.parametrize(
    ("tool", "given", "meant"),
    [
        ("read", {"path": "a", "offset": " 3", "limit": "2.0"}, {"file_path": "a", "offset": 3, "limit": 2}),
        ("bash", {"command": "ls", "description": "List", "timeout": 60_000}, {"command": "ls"}),
        (
            "write",
            {"file_path": "a", "content": {"§": [1]}},
            {"file_path": "a", "content": '{\n  "§": [\n    1\n  ]\n}\n'},
        ),
        (
            "edit",
            {"file_path": "a", "old_string": 30, "new_string": "45", "replace_all": "False"},
            {"file_path": "a", "old_string": "30", "new_string": "45", "replace_all": False},
        ),
        (
            "grep",
            {"pattern": "a", "-i": True, "-n": True, "-A": 10, "-B": 2, "head_limit": 5},
            {"pattern": "(?i)a", "context": 10, "limit": 5},
        ),
    ],
)
def test_arguments_whose_meaning_is_plain_are_taken(tool, given, meant):
    assert checked_arguments(tool, given) == meant


def test_empty_optional_parameters_take_their_defaults():
    assert checked_arguments("read", {"file_path": "a", "offset": 2.0, "limit": None}) == {
        "file_path": "a",
        "offset": 2,
    }
    assert checked_arguments("grep", {"pattern": "", "path": "", "glob": None}) == {"pattern": ""}
