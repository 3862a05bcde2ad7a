"""The kinds of sandbox, as settings, flags and price files name them."""

from typing import Literal, get_args

OwnSandbox = Literal["docker", "local"]
HostedSandbox = Literal["prime", "modal", "e2b"]
SandboxName = Literal["auto", OwnSandbox, HostedSandbox]

OWN_MACHINE: tuple[str, ...] = get_args(OwnSandbox)
SANDBOXES: tuple[str, ...] = (*OWN_MACHINE, *get_args(HostedSandbox))
