"""The commands that look after an installation: `doctor`, `settings`, `image` and `cache`."""

import json
import math
import os
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from harvey_lab.cli import options
from harvey_lab.cli.options import Split, safe_to_print, warn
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
    from harvey_lab.scoring.judge_state import JudgeState, try_judge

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


def settings() -> None:
    """List the settings that --set and -a take, with their defaults."""
    from harvey_lab.settings import Settings

    defaults = Settings().model_dump(mode="json")
    for name, field in Settings.model_fields.items():
        print(f"{name} = {json.dumps(defaults[name])}\n    {field.description}")


image_app = typer.Typer(help="Build the Docker image that sandboxes run.", no_args_is_help=True)


@image_app.command()
def build(
    tag: Annotated[
        list[str] | None,
        Option("--tag", "-t", help="Another name for the image. One with no :TAG gets the content hash."),
    ] = None,
    push: Annotated[bool, Option("--push", help="Push each --tag to its registry.")] = False,
    base: Annotated[
        str | None,
        Option(help="A Debian image to build on. Default: $HARVEY_LAB_IMAGE_BASE, else bookworm-slim."),
    ] = None,
    network: Annotated[
        str | None, Option(help="The build's network, such as host. Default: $HARVEY_LAB_BUILD_NETWORK.")
    ] = None,
    platform: Annotated[str | None, Option(help="Such as linux/amd64, to push from an Arm machine.")] = None,
    no_cache: Annotated[bool, Option("--no-cache", help="Build every layer again.")] = False,
    quiet: Annotated[bool, Option("--quiet", "-q", help="Hide the build's output.")] = False,
) -> None:
    """Build the image unless the engine has it, and print its names."""
    from harvey_lab.sandboxes.docker.engine import Engine
    from harvey_lab.sandboxes.docker.image import Recipe, ensure_image, push_image, tag_image

    def say(line: str) -> None:
        typer.echo(line, err=True)

    if push and not tag:
        raise InputError("--push needs a name in a registry: add --tag REGISTRY/NAME.")
    engine = Engine.connect()
    recipe = Recipe.installed(base, platform)
    ensure_image(engine, recipe, say, network=network, fresh=no_cache, log=None if quiet else say)
    typer.echo(recipe.tag)
    for wanted in tag or ():
        name = tag_image(engine, recipe, wanted)
        if push:
            say(f"Pushing {name}.")
            push_image(engine, name)
        typer.echo(name)


cache_app = typer.Typer(help="Show and prune the cache.")

_DEFAULT_DAYS = 30


@cache_app.callback(invoke_without_command=True)
def _show_by_default(context: typer.Context) -> None:
    if context.invoked_subcommand is None:
        show()


@cache_app.command()
def show() -> None:
    """List what the cache holds, and its size."""
    from rich.console import Console
    from rich.filesize import decimal

    from harvey_lab.cache import PARTS, disk_bytes
    from harvey_lab.files import cache_dir
    from harvey_lab.reports.terminal import print_table

    sizes = {part: disk_bytes(part.entries()) for part in PARTS}
    rows = [(f"{part.name}/", part.holds, decimal(size)) for part, size in sizes.items()]
    print_table(Console(), ("Folder", "Holds", "Size"), rows, text=2)
    print(f"\n{decimal(sum(sizes.values()))} in {cache_dir()}. `harvey-lab cache prune` removes what is not in use.")


@cache_app.command()
def prune(
    older_than: Annotated[
        float | None, Option(metavar="DAYS", min=0, help=f"Unused for this long. By default, {_DEFAULT_DAYS}.")
    ] = None,
    everything: Annotated[bool, Option("--all", help="However lately it was used.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="List what would go, and remove nothing.")] = False,
) -> None:
    """Remove what has not been used lately. Whatever a running process may need is kept."""
    from rich.filesize import decimal

    from harvey_lab import cache
    from harvey_lab.files import cache_dir

    if everything and older_than is not None:
        raise InputError("Give --all or --older-than, not both.")
    if older_than is not None and not math.isfinite(older_than):
        raise InputError(f"--older-than takes a number of days, not {older_than}.")
    days = 0 if everything else _DEFAULT_DAYS if older_than is None else older_than
    if not cache_dir().is_dir():
        print(f"There is no cache in {cache_dir()}.")
        return
    entries = [entry for part in cache.PARTS for entry in part.entries()]
    before = cache.disk_bytes(entries)
    if dry_run:
        stale = set(cache.stale_entries(cache.PARTS, days))
        for entry in sorted(stale):
            print(entry)
        entries = [entry for entry in entries if entry not in stale]
    else:
        cache.prune(cache.PARTS, days)
    left = cache.disk_bytes(entries)
    print(f"{'Would free' if dry_run else 'Freed'} {decimal(max(before - left, 0))}, leaving {decimal(left)}.")
    if running := cache.processes_using_cache():
        print(f"Processes using the cache: {running}. All that was used since the first of them began is kept.")
