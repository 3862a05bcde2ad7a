"""All that we use of Verifiers beyond `verifiers.v1`'s own names. Each has a test that fails if it changes."""

from typing import TYPE_CHECKING, Any

import verifiers.v1 as vf
from verifiers.v1.configs.client import resolve_api_key, resolve_headers
from verifiers.v1.runtimes import (
    E2BConfig,
    ModalConfig,
    PrimeConfig,
    Runtime,
    RuntimeConfig,
    RuntimeProcess,
    SubprocessRuntimeInfo,
    make_runtime,
)
from verifiers.v1.serve import EnvClient, serve_env
from verifiers.v1.trace import TraceTask
from verifiers.v1.utils.prime import load_prime_config
from verifiers.v1.utils.trace_store import type_adapter

__all__ = [
    "E2BConfig",
    "EnvClient",
    "Episode",
    "ModalConfig",
    "PrimeConfig",
    "Runtime",
    "RuntimeConfig",
    "RuntimeProcess",
    "SubprocessRuntimeInfo",
    "Task",
    "Trace",
    "TraceTask",
    "load_prime_config",
    "make_runtime",
    "resolve_api_key",
    "resolve_headers",
    "serve_env",
]

# The generic classes are invariant, so ours fit no other spelling.
if TYPE_CHECKING:
    Task = vf.Task[Any, Any, Any]
    Trace = vf.Trace[Any, Any, Any]
    Episode = vf.Episode[Any, Any, Any]
else:
    Task, Trace, Episode = vf.Task, vf.Trace, vf.Episode


def episode_json(episode: Episode) -> bytes:
    """Encode an episode as a line of Verifiers' `traces.jsonl` holds it."""
    dumped: bytes = type_adapter(type(episode)).dump_json(episode, exclude_none=True)
    return dumped


def take_back(runtime: vf.Runtime) -> None:
    """Mark a runtime that was lent to a run as ours again, since Verifiers removes no borrowed container."""
    runtime.info.borrowed = False
