"""The flags that most commands share, and the way from a class of options to a command's flags."""

import functools
import inspect
import os
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Annotated, Any, get_args

import typer

from bert_core.settings.option_types import AnyOptions, Assignments, Option, Places
from bert_core.settings.options import HOME
from bert_core.workspace import HOME_VARIABLE


def _use_home(home: Path | None) -> Path | None:
    """Names the workspace in the environment, where the flow and every child process find it."""
    if named := home or os.environ.get(HOME_VARIABLE):
        home = Path(named).expanduser().absolute()
        os.environ[HOME_VARIABLE] = str(home)
    return home


Home = Annotated[Path | None, typer.Option(help=HOME.help, metavar=HOME.metavar, callback=_use_home)]
"""A command only has to declare this flag, because the flag's callback does all the work."""
Json = Annotated[bool, typer.Option("--json", help="Print the result as one JSON document.")]


def with_flags(
    options: type[AnyOptions], without: Collection[str] = (), argument: str | None = None
) -> Callable[[Callable[[AnyOptions, bool], None]], Callable[..., None]]:
    """Makes a Typer command of a function that takes an options object and `as_json`.

    Each option becomes a flag, except those named in `without`. The one named by `argument` is positional.
    """
    fields = inspect.signature(options).parameters.values()
    flags = [_flag(field, is_argument=field.name == argument) for field in fields if field.name not in without]
    flags.append(inspect.Parameter("as_json", inspect.Parameter.KEYWORD_ONLY, default=False, annotation=Json))

    def decorate(function: Callable[[AnyOptions, bool], None]) -> Callable[..., None]:
        @functools.wraps(function)
        def command(as_json: bool, **values: Any) -> None:
            function(options(**values), as_json)

        command.__dict__["__signature__"] = inspect.Signature(flags)
        command.__annotations__ = {flag.name: flag.annotation for flag in flags}
        return command

    return decorate


def _flag(field: inspect.Parameter, *, is_argument: bool) -> inspect.Parameter:
    """Translates an option's field into a parameter that Typer understands."""
    python_type, *_, option = get_args(field.annotation)
    assert isinstance(option, Option)
    field = field.replace(kind=field.KEYWORD_ONLY)
    if is_argument:
        return field.replace(annotation=Annotated[str, typer.Argument(help=option.help, metavar=option.metavar)])
    if option is HOME:
        return field.replace(annotation=Home)
    typed_as: Any = str | None  # the settings check the text, and explain a mistake better than Typer would
    if python_type in (Places, Assignments):
        typed_as = list[str] | None
    elif python_type in (int | None, float | None, bool | None):
        typed_as = python_type
    flag = typer.Option(f"--{field.name.replace('_', '-')}", help=option.help, metavar=option.metavar)
    return field.replace(annotation=Annotated[typed_as, flag], default=None)
