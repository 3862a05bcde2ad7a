"""Where things are inside a sandbox."""

import os

WORKSPACE = "/workspace"
DOCUMENTS = "/workspace/documents"
OUTPUT = "/workspace/output"
SKILLS = "/workspace/skills"
TMP = "/tmp"
IMAGE_SKILLS = "/opt/lab/skills"
VISION_PACKAGES = "/opt/lab/vision"

VARIABLES = {"WORKSPACE_DIR": WORKSPACE, "DOCUMENTS_DIR": DOCUMENTS, "OUTPUT_DIR": OUTPUT}

# The parsed text of this task's documents.
MOUNTED_TEXTS = "/texts"
SENT_TEXTS = "/tmp/.texts"


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def absolute(path: str) -> str:
    return os.path.join(WORKSPACE, path)


def shown(path: str) -> str:
    """The short form of a path, which every tool accepts."""
    return path.removeprefix(WORKSPACE + "/")
