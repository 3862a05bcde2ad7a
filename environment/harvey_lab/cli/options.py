"""Defines the flags that several commands share, and turns them into settings."""

import functools
import inspect
import json
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass, is_dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from harvey_lab.errors import InputError
from harvey_lab.models.endpoints import Cloud
from harvey_lab.models.messages import ApiChoice
from harvey_lab.sandbox_names import SandboxName

if TYPE_CHECKING:
    from harvey_lab.models.address import Judge, ModelAddress
    from harvey_lab.records.folder import RunFolder
    from harvey_lab.settings import Settings


Sandbox = Annotated[SandboxName | None, Option(help="Where tools and parsing run. By default, auto.")]
Concurrency = Annotated[
    int | None, Option("-c", "--concurrency", min=1, help="Rollouts at once. By default, from cores and memory.")
]
PricesFile = Annotated[Path | None, Option("--prices", help="A JSON or TOML file of model and sandbox prices.")]
FailUnder = Annotated[float | None, Option(min=0, help="Exit with status 1 if the mean reward is below this.")]
_for_model = functools.partial(Option, rich_help_panel="Model")
BaseUrl = Annotated[str | None, _for_model("-b", "--base-url", help="By default, the provider that serves that id.")]
KeyVar = Annotated[
    str | None, _for_model("-k", "--key-var", help="Holds its key. By default its provider's, or none elsewhere.")
]
Provider = Annotated[Cloud | None, _for_model(help="The cloud that serves it.")]
Headers = Annotated[
    list[str] | None,
    _for_model(
        "--header", metavar="NAME=VARIABLE", help="A header, and the variable that holds its value. Repeatable."
    ),
]
Api = Annotated[ApiChoice, _for_model(help="The API to speak. `auto` chooses by host and model.")]


def header_variables(flags: Iterable[str] | None) -> dict[str, str]:
    """Read each `--header`. The message repeats none of it, since it may be the secret itself."""
    pairs = [[part.strip() for part in flag.split("=")] for flag in flags or ()]
    if not all(len(pair) == 2 for pair in pairs):
        raise InputError("--header takes NAME=VARIABLE: the environment variable that holds the value, not the value.")
    return dict(pairs)


def _judge(help: str, metavar: str | None = None) -> object:
    return Option(help=help, metavar=metavar, rich_help_panel="Judge")


@dataclass(frozen=True)
class JudgeFlags:
    judge_model: Annotated[str | None, _judge("By default, deepseek-v4-flash.", "ID")] = None
    judges: Annotated[str | None, _judge("A panel of judges instead.", "A,B,C")] = None
    judge_provider: Annotated[Cloud | None, _judge("The cloud that serves it.")] = None
    judge_base_url: Annotated[str | None, _judge("By default, the provider that serves that id.", "URL")] = None
    judge_key_var: Annotated[
        str | None, _judge("Holds its key. By default its provider's, or none elsewhere.", "VAR")
    ] = None
    judge_api: Annotated[ApiChoice | None, _judge("Its API. By default, auto: by host and model.")] = None


def with_flag_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer a flag for each field of a parameter that is a dataclass, such as `JudgeFlags`."""
    parameters = inspect.signature(command).parameters
    groups: dict[str, Any] = {
        name: each.annotation for name, each in parameters.items() if is_dataclass(each.annotation)
    }
    flags = {name: inspect.signature(group).parameters for name, group in groups.items()}

    @functools.wraps(command)
    def gather(**given: Any) -> None:
        gathered = {name: group(**{flag: given.pop(flag) for flag in flags[name]}) for name, group in groups.items()}
        command(**gathered, **given)

    own = [each for name, each in parameters.items() if name not in groups]
    grouped = [flag for group in flags.values() for flag in group.values()]
    gather.__signature__ = inspect.Signature([*own, *grouped])  # type: ignore[attr-defined]
    return gather


@dataclass(frozen=True)
class SettingFlags:
    preset: Annotated[str | None, Option(metavar="NAME", help="Several settings at once, such as `upstream`.")] = None
    assignments: Annotated[
        list[str] | None,
        Option(
            "--set", metavar="NAME=VALUE", help="One of `harvey-lab settings`. VALUE is JSON, or else text. Repeatable."
        ),
    ] = None
    env_args: Annotated[
        str | None, Option("-a", "--env-args", metavar="JSON", help="Settings, as one JSON object.")
    ] = None

    def arguments(self) -> dict[str, Any]:
        """Gather the settings that the three flags give. One name with two values is refused."""
        arguments = parse_json_flag("-a", self.env_args)
        for assignment in [*(self.assignments or ()), *([f"preset={self.preset}"] if self.preset is not None else ())]:
            name, equals, text = assignment.partition("=")
            if not equals:
                raise InputError(f"--set takes NAME=VALUE, as in --set max_turns=50, not {name!r}.")
            try:
                value = json.loads(text)
            except ValueError:
                value = text
            if not _same(arguments.setdefault(name := name.strip(), value), value):
                raise InputError(f"The setting {name} is given two values. Give only one of them.")
        return arguments


def parse_json_flag(flag: str, text: str | None) -> dict[str, Any]:
    try:
        value = json.loads(text or "{}")
    except ValueError as error:
        raise InputError(f"{flag} is not valid JSON ({error}). Write it as {flag} '{{\"name\": value}}'.") from None
    if not isinstance(value, dict):
        raise InputError(f"{flag} must be a JSON object, as in {flag} '{{\"name\": value}}'.")
    return value


def agreed(flag: str, arguments: Mapping[str, Any], /, **flags: Any) -> dict[str, Any]:
    """Merge the JSON `arguments` of `flag` with the flags that were given. One name with two values is refused."""
    given = {name: value for name, value in flags.items() if value is not None}
    for name, value in given.items():
        if name in arguments and not _same(value, arguments[name]):
            raise InputError(
                f"--{name.replace('_', '-')} {value} and {flag} '{json.dumps({name: arguments[name]})}' disagree. "
                "Give only one of them."
            )
    return {**arguments, **given}


def _same(flag: object, argument: object) -> bool:
    if isinstance(flag, Path) and isinstance(argument, str):
        return os.path.realpath(os.path.expanduser(flag)) == os.path.realpath(os.path.expanduser(argument))
    return flag == argument or str(flag).rstrip("/") == str(argument).rstrip("/")


def model_address(model: str, **flags: Any) -> "ModelAddress":
    """Read `-m` and the flags that say where it is."""
    from pydantic import ValidationError

    from harvey_lab.models.address import ModelAddress
    from lab_rubric.errors import faults_in

    try:
        return ModelAddress(model=model, **flags)
    except ValidationError as error:
        field, _, problem = faults_in(error)[0].partition(": ")
        flag = {"base_url": "-b", "key_var": "-k", "model": "-m", "headers": "--header"}.get(field)
        raise InputError(f"{flag} {problem}." if flag else faults_in(error)[0]) from None


def run_settings(run: "RunFolder", arguments: Mapping[str, Any], judge_flags: JudgeFlags, **flags: Any) -> "Settings":
    """Give the settings for judging a run's work: its own, as far as they are safe, under those given now."""
    from harvey_lab.runs.rescore import saved_arguments

    saved = saved_arguments(run, agreed("-a", arguments, **flags), asdict(judge_flags))
    return build_settings(arguments, judge_flags, saved=saved, **flags)


def build_settings(
    arguments: Mapping[str, Any], judge_flags: JudgeFlags, *, saved: Mapping[str, Any] | None = None, **flags: Any
) -> "Settings":
    """Make the settings. Flags and `arguments` must agree, and both win over a run's `saved` ones."""
    from harvey_lab.settings import load_keys, parse_settings

    load_keys()
    given = {**(saved or {}), **agreed("-a", arguments, **flags)}
    panel = parse_settings(given).panel
    if judge_flags != JudgeFlags():
        panel = _edited_panel(panel, judge_flags, is_typed="panel" in arguments)
    return parse_settings({**given, "panel": [judge.model_dump() for judge in panel]})


def _edited_panel(panel: "list[Judge]", flags: JudgeFlags, *, is_typed: bool) -> "list[Judge]":
    """Apply the `--judge-…` flags. Credentials belong to a host, so a judge that moves leaves its own behind."""
    from harvey_lab.settings import parse_settings

    def judge_of(entry: Mapping[str, Any]) -> "Judge":
        return parse_settings({"panel": [entry]}).panel[0]

    if flags.judge_model and flags.judges:
        raise InputError("Give --judge-model or --judges, not both.")
    given = {name.removeprefix("judge_"): value for name, value in asdict(flags).items() if value is not None}
    named = [model for model in given.pop("judges", given.pop("model", "")).split(",") if model.strip()]
    credentials = {judge.host: judge.model_dump(include={"provider", "key_var", "headers"}) for judge in panel}
    edited = []
    for judge, model in [(panel[0], model) for model in named] or [(judge, None) for judge in panel]:
        # An address of the user's own is kept for other ids. A usual one is found again.
        is_usual = judge.base_url == judge_of(judge.model_dump(include={"model", "provider", "api"})).base_url
        entry = {"model": model} if model else judge.model_dump(exclude={"base_url", *credentials[judge.host]})
        if not is_usual:
            entry |= judge.model_dump(include={"base_url", "api"})
        if is_typed or not flags.judge_base_url:
            entry["provider"] = judge.provider
        if is_typed and is_usual and not model:  # The flags complete an entry that gave no address.
            entry |= {"headers": judge.headers, "key_var": None if judge.base_url else judge.key_var}
        moved = judge_of(entry | given)
        edited.append(judge_of(moved.model_dump() | credentials.get(moved.host, {}) | given))
    if flags.judge_key_var and len(hosts := sorted({str(judge.host) for judge in edited})) > 1:
        raise InputError(
            f"--judge-key-var would send one key to {' and '.join(hosts)}. Leave it out to use each provider's "
            "own variable, or give each judge its `key_var` in `panel`."
        )
    return edited
