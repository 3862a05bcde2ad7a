"""The declared versions of what a sandbox holds. docs/reference/versions.md says when to raise one."""

TOOLS = "v2"
"""The tools' schemas and results, and the programs and limits of the sandbox."""
SKILLS = "v3"
"""The guides and scripts in `/workspace/skills`."""
