"""What the commands share: warnings, and the flags for models, judges, settings and tasks."""

import functools
import inspect
import json
import os
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass, is_dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from harvey_lab.errors import InputError
from harvey_lab.models.endpoints import Cloud
from harvey_lab.models.messages import ApiChoice
from harvey_lab.sandbox_names import SandboxName

if TYPE_CHECKING:
    from harvey_lab.models.address import Judge, ModelAddress
    from harvey_lab.records.folder import RunFolder
    from harvey_lab.settings import Settings
    from harvey_lab.tasks.selection import Selection
    from harvey_lab.tasks.sources import Source


def safe_to_print(text: str) -> str:
    from harvey_lab.models.passwords import masked
    from harvey_lab.reports.wording import printable

    return "\n".join(map(printable, masked(text).split("\n")))


def warn(message: str) -> None:
    print(safe_to_print(message), file=sys.stderr)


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
    from harvey_lab.runs.judging import saved_arguments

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


_PANEL = "Choosing tasks"


def _option(*flags: str, help: str, metavar: str | None = None) -> object:
    return Option(*flags, help=help, metavar=metavar, rich_help_panel=_PANEL)


SourceArgument = Annotated[str | None, Argument(metavar="[SOURCE]", help="The same as --tasks.")]
Tasks = Annotated[
    str | None,
    _option(
        "--tasks",
        metavar="SOURCE",
        help="hub[@REF] (the default), upstream[@REF], samples, samples/diligence, samples/answers, legalbench, or a "
        "path: task folders, a copy of a Hub data set, or answer tasks in JSONL, JSON, CSV or TSV.",
    ),
]
Split = Annotated[
    str | None, _option("--split", metavar="NAME", help="eval (the default) or train, where the source has splits.")
]
Areas = Annotated[list[str] | None, _option("--area", metavar="A,B", help="Only these practice areas.")]
TaskSubstrings = Annotated[
    list[str] | None, _option("--task", metavar="SUBSTRING", help="Only tasks whose id contains this. Repeatable.")
]
Jurisdictions = Annotated[
    list[str] | None, _option("--jurisdiction", metavar="A,B", help="Only these jurisdictions. US takes US-NY too.")
]
Limit = Annotated[int | None, _option("-n", "--num-tasks", metavar="N", help="At most this many tasks; -1 for all.")]
Shuffle = Annotated[bool, _option("--shuffle", help="Take tasks in a seeded random order.")]
Seed = Annotated[
    int | None, _option("--seed", metavar="N", help="The shuffle's seed, 0 by default. Implies --shuffle.")
]
Include = Annotated[Path | None, _option("--include", metavar="FILE", help="Only the task ids in this file.")]
Exclude = Annotated[Path | None, _option("--exclude", metavar="FILE", help="Leave out the task ids in this file.")]
FromRun = Annotated[
    Path | None,
    _option("--from-run", metavar="RUN_DIR", help="Only tasks that this run scored. Its source is then the default."),
]
MinReward = Annotated[
    float | None,
    _option("--min-reward", metavar="X", help="Only tasks whose mean reward in that run is at least this."),
]
MaxReward = Annotated[
    float | None, _option("--max-reward", metavar="X", help="Only tasks whose mean reward in that run is at most this.")
]


@dataclass(frozen=True)
class TaskFlags:
    tasks: Tasks = None
    split: Split = None
    areas: Areas = None
    task_substrings: TaskSubstrings = None
    jurisdictions: Jurisdictions = None
    limit: Limit = None
    shuffle: Shuffle = False
    seed: Seed = None
    include: Include = None
    exclude: Exclude = None
    from_run: FromRun = None
    min_reward: MinReward = None
    max_reward: MaxReward = None

    def source_name(self) -> tuple[str, str]:
        """Give the source and split: those named, else those of `--from-run`, else the Hub's eval split."""
        from harvey_lab.tasks.selection import open_run

        tasks, split = "hub" if self.tasks is None else self.tasks, "eval"
        if self.from_run and self.tasks is None:
            earlier = open_run(self.from_run).manifest
            if earlier.elsewhere:
                raise InputError(
                    f"{self.from_run} holds tasks of several sources or splits. Name one with --tasks and --split."
                )
            tasks, split = earlier.source, earlier.split or split
        return tasks, split if self.split is None else self.split

    def open_source(self, argument: str | None = None, *, resuming: Path | None = None) -> "Source":
        """Open the source that the flags or the command's `argument` name. A run in `resuming` keeps its pin."""
        from harvey_lab.records.folder import RunFolder
        from harvey_lab.tasks.sources import open_source, pinned

        if argument is not None and self.tasks not in (None, argument):
            raise InputError(f"Two sources were named, {argument} and {self.tasks}. Name one.")
        spec, split = (self if argument is None else replace(self, tasks=argument)).source_name()
        if resuming and (run := RunFolder(resuming)).exists:
            spec = pinned(spec, run.manifest.source)
        return open_source(spec, split)

    def selection(self) -> "Selection":
        from pydantic import ValidationError

        from harvey_lab.tasks.selection import Selection

        if self.limit is not None and self.limit < 1 and self.limit != -1:
            raise InputError(f"-n must be at least 1, or -1 for every task, not {self.limit}.")
        lists = {"--area": self.areas, "--task": self.task_substrings, "--jurisdiction": self.jurisdictions}
        for flag, values in lists.items():
            # As from a shell variable that is not set. Taking it for no filter would run, and pay for, every task.
            if any(not value.replace(",", "").strip() for value in values or ()):
                raise InputError(f"{flag} is empty. Give it a value, or leave it out to take every task.")
        try:
            return Selection(
                areas=tuple(self.areas or ()),
                task_substrings=tuple(self.task_substrings or ()),
                jurisdictions=tuple(self.jurisdictions or ()),
                limit=None if self.limit == -1 else self.limit,
                shuffle=self.shuffle or self.seed is not None,
                seed=self.seed or 0,
                include=self.include and self.include.absolute(),
                exclude=self.exclude and self.exclude.absolute(),
                from_run=self.from_run and self.from_run.absolute(),
                min_reward=self.min_reward,
                max_reward=self.max_reward,
            )
        except ValidationError as error:
            fault = error.errors()[0]
            flag = "".join(f"--{name}: ".replace("_", "-") for name in fault["loc"])
            raise InputError(flag + fault["msg"].removeprefix("Value error, ")) from None
