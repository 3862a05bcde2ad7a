"""`harvey-lab doctor` checks what a run needs, and on request tries the model and the judges."""

import os
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from harvey_lab.cli import options
from harvey_lab.cli.messages import safe_to_print, warn
from harvey_lab.cli.task_flags import Split
from harvey_lab.errors import InputError, LabError

if TYPE_CHECKING:
    from harvey_lab.models.address import Judge, ModelAddress
    from harvey_lab.settings import Settings

_ASK_FOR_A_CALL = "This only checks the connection. Use the `bash` tool to run `true`."
_NO_CALL = (
    "It made no tool call when asked for one. A self-hosted server needs its tool-call parser: "
    "--enable-auto-tool-choice and --tool-call-parser for vLLM, --jinja for llama.cpp."
)


@options.with_flag_groups
def doctor(
    judge_flags: options.JudgeFlags,
    setting_flags: options.SettingFlags,
    sandbox: options.Sandbox = None,
    tasks: Annotated[str, Option(metavar="SOURCE", help="The tasks to open. `hub` is downloaded.")] = "samples",
    split: Split = "eval",
    call: Annotated[bool, Option("--call", help="Make one tiny paid call to each judge, and to the model.")] = False,
    model: Annotated[str | None, Option("-m", "--model", help="The model to call. Implies --call.")] = None,
    base_url: options.BaseUrl = None,
    key_var: options.KeyVar = None,
    provider: options.Provider = None,
    headers: options.Headers = None,
    api: options.Api = "auto",
) -> None:
    """Check the sandbox, the tasks and the keys, with no paid call unless asked. Exit status 1 if any fails."""
    import asyncio

    from harvey_lab.files import cache_dir
    from harvey_lab.models.endpoints import PROVIDERS
    from harvey_lab.sandboxes.choice import get_launcher
    from harvey_lab.tasks.sources import open_source

    settings = options.build_settings(setting_flags.arguments(), judge_flags, sandbox=sandbox)
    place = {"provider": provider, "base_url": base_url, "key_var": key_var, "api": api}
    address = options.model_address(model or "unnamed", **place, headers=options.header_variables(headers))

    async def try_sandbox() -> str:
        launcher = await get_launcher(settings, warn)
        facts = launcher.facts
        has = ", ".join([f"Python {facts.python}", *facts.programs, *facts.packages])
        return "\n".join([f"{launcher.name}, with {has}", *(f"Weaker: {limit}" for limit in facts.weaker)])

    def try_tasks() -> str:
        source = open_source(tasks, split)
        return f"{len(source.areas):,}: {source.task_set}"

    def try_cache() -> str:
        cache_dir().mkdir(parents=True, exist_ok=True)
        if not os.access(cache_dir(), os.W_OK):
            raise InputError(f"{cache_dir()} cannot be written. Name another folder in HARVEY_LAB_CACHE.")
        return str(cache_dir())

    checks = {"cache": try_cache, "sandbox": lambda: asyncio.run(try_sandbox()), "tasks": try_tasks}
    sound = [_report(name, check) for name, check in checks.items()]
    needed = [("model key", variable) for variable in sorted(address.variables)]
    if not (model or base_url or needed):
        known = [each.key_var for each in PROVIDERS]
        needed = [("model key", variable) for variable in filter(os.environ.get, known)]
        needed = needed or [("model key", f"one of {', '.join(known)}")]
    needed += [("judge key", name) for judge in settings.paid_judges().values() for name in sorted(judge.variables)]
    for role, variable in dict.fromkeys(needed):
        if os.environ.get(variable):
            _line("ok", role, f"{variable} is set")
        else:
            _line("missing", role, f"Set {variable} in the environment or in .env. The samples' `oracle` needs none.")
    if model:
        sound.append(_report("model", lambda: asyncio.run(_try_model(address, settings))))
    for name, judge in settings.paid_judges().items() if call or model else ():
        sound.append(_report("judge", partial(asyncio.run, _try_judge(name, judge, settings))))
    raise typer.Exit(0 if all(sound) else 1)


async def _try_model(address: "ModelAddress", settings: "Settings") -> str:
    """Call the model with a tool, since some are refused only with tools, and say what answered."""
    from harvey_lab.models.client import Client, try_out
    from harvey_lab.models.failures import AccountError, remedy
    from harvey_lab.models.messages import Message, Request
    from lab_tools.schemas import tool_schemas

    client = Client(address.endpoint())
    tools = tool_schemas(settings.bash_timeout, settings.max_output_chars)[:1]
    messages = [Message("system", "You have tools."), Message("user", _ASK_FOR_A_CALL)]
    request = Request(messages, tools, {"max_tokens": 1024})
    try:
        reply = await try_out(client, request, timeout=settings.model_timeout, waits=settings.model_retry_waits[:2])
    except AccountError as refusal:
        raise LabError(f"{refusal} {remedy(refusal, client.endpoint)}") from None
    said = f"{reply.model or address.model} answered on the {client.api(request)} API."
    return said if reply.message.tool_calls or reply.finish != "stop" else f"{said}\n{_NO_CALL}"


async def _try_judge(name: str, judge: "Judge", settings: "Settings") -> str:
    from harvey_lab.models.client import TRIAL
    from harvey_lab.scoring.judge.state import JudgeState, try_judge

    state = JudgeState(name, judge)
    reply = await try_judge(state, settings)
    return f"{reply.model or name} answered on the {state.client.api(state.request(TRIAL))} API."


def _report(name: str, check: Callable[[], str]) -> bool:
    try:
        _line("ok", name, check())
    except (LabError, OSError) as error:
        _line("FAILED", name, str(error))
        return False
    return True


def _line(status: str, name: str, text: str) -> None:
    print(f"{status:<8} {name:<10} " + safe_to_print(text).replace("\n", "\n" + " " * 20))
