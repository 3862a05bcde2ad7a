"""Our failures and the user's. A model's failure is never an exception: it is a score."""

from lab_rubric.errors import InputError as InputError
from lab_rubric.errors import LabError as LabError


class ModelRefusedError(LabError):
    """The provider of the model, or of its sub-model, will refuse every rollout until the user acts."""


class SandboxUnavailableError(InputError):
    """No sandbox of the requested kind can start on this machine."""


class SandboxLostError(LabError):
    """The engine or the host lost a sandbox. The rollout is an error and may be run again."""


class SandboxBrokenError(LabError):
    """The agent broke its own sandbox. The rollout ends, and whatever could be collected is scored."""
