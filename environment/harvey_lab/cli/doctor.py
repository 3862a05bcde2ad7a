"""`harvey-lab doctor`"""

import os
from collections.abc import Callable
from functools import partial
from typing import Annotated

import typer
from typer import Option

from harvey_lab.cli import options
from harvey_lab.cli.messages import plain, warn
from harvey_lab.cli.task_flags import Split
from harvey_lab.errors import InputError, LabError
from harvey_lab.models.messages import ApiChoice


@options.with_flag_groups
def doctor(
    judge_flags: options.JudgeFlags,
    setting_flags: options.SettingFlags,
    sandbox: options.Sandbox = None,
    tasks: Annotated[str, Option(metavar="SOURCE", help="The tasks to open. `hub` is downloaded.")] = "samples",
    split: Split = "eval",
    key_var: Annotated[
        str | None, Option("-k", "--key-var", help="The variable for the model's key. By default, PRIME_API_KEY.")
    ] = None,
    call: Annotated[bool, Option("--call", help="Make one tiny paid call to each judge, and to the model.")] = False,
    model: Annotated[str | None, Option("-m", "--model", help="The model to call. Implies --call.")] = None,
    base_url: Annotated[str | None, Option("-b", "--base-url", help="Its endpoint, as in `eval run`.")] = None,
    api: Annotated[ApiChoice, Option(help="Its API.")] = "auto",
) -> None:
    """Check the sandbox, the tasks and the keys, with no paid call unless asked. Exit status 1 if any fails."""
    import asyncio

    from harvey_lab.files import cache_dir
    from harvey_lab.models.endpoints import NO_KEY
    from harvey_lab.runs import trial_calls
    from harvey_lab.runs.evaluate import RunRequest
    from harvey_lab.sandboxes.choice import get_launcher
    from harvey_lab.tasks.sources import open_source

    settings = options.build_settings(setting_flags.arguments(), judge_flags, sandbox=sandbox)

    address = options.model_address(model or "vendor/model", base_url=base_url, key_var=key_var, api=api)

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
    model_key = address.key_var
    sound = [_report(name, check) for name, check in checks.items()]
    judge_keys = [("judge key", judge.key_var) for judge in settings.paid_judges().values()]
    for role, variable in [("model key", model_key), *judge_keys]:
        if os.environ.get(variable):
            _line("ok", role, f"{variable} is set")
        elif variable and variable != NO_KEY:
            _line("missing", role, f"Set {variable} in the environment or in .env. The samples' `oracle` needs none.")
    if model:
        request = RunRequest(model, settings, address)
        sound.append(_report("model", lambda: asyncio.run(trial_calls.try_model(request))))
    for name, judge in settings.paid_judges().items() if call or model else ():
        sound.append(_report("judge", partial(asyncio.run, trial_calls.try_one_judge(name, judge, settings))))
    raise typer.Exit(0 if all(sound) else 1)


def _report(name: str, check: Callable[[], str]) -> bool:
    try:
        _line("ok", name, check())
    except (LabError, OSError) as error:
        _line("FAILED", name, str(error))
        return False
    return True


def _line(status: str, name: str, text: str) -> None:
    print(f"{status:<8} {name:<10} " + plain(text).replace("\n", "\n" + " " * 20))
