"""What is true of a launcher's sandboxes, for the agent's prompt, the fingerprint and `doctor`."""

from lab_rubric.frozen import Frozen

MB = 1024 * 1024


class Limits(Frozen):
    """What one sandbox may use. None where the launcher enforces nothing."""

    cpus: float | None = 1
    memory_mb: int | None = 2048
    processes: int | None = 256
    workspace_mb: int | None = 1024
    tmp_mb: int | None = 512
    """Where files are held in memory, this and `workspace_mb` must leave room in `memory_mb` to parse them."""


class SkillGuide(Frozen):
    path: str
    """Inside the sandbox."""
    description: str


class Contents(Frozen):
    """What a probe found in a real sandbox."""

    python: str
    programs: tuple[str, ...]
    """Those of `parse-doc`, `pandoc`, `soffice`, `pdftotext`, `pdftoppm` and `rg` that did a real job."""
    packages: dict[str, str]
    """Name to version, for the Python packages that import."""
    skills: tuple[SkillGuide, ...]
    tools_version: str
    """This and the other versions are the sandbox's own, since an image may be older than the host."""
    skills_version: str
    parser_version: str
    parser_digest: str
    """Of the parser's code, so that cached text never outlives an edit."""


class SandboxFacts(Contents):
    limits: Limits
    weaker: tuple[str, ...]
    """Each way in which this launcher, on this machine, falls short of the standard sandbox."""
    identity: str
    """The same for sandboxes that behave the same."""
