"""How an option is declared, and how a class of options becomes the parameters of a flow."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from pydantic import GetJsonSchemaHandler
from pydantic.json_schema import JsonSchemaValue
from pydantic_core import CoreSchema

from bert_core.errors import UserError
from bert_core.recipes import parse_value
from bert_core.settings.overrides import Values
from bert_core.settings.value_types import refuse_credentials

Place = str | Path | None
"""An option of this type takes a path, a URL or a name."""
Places = str | Path | Sequence[str | Path] | None
Assignments = str | Sequence[str] | Mapping[str, object] | None
"""An option of this type takes settings with their values, as texts of the form KEY=VALUE or as a dict."""


@dataclass(frozen=True)
class Option:
    """Describes a field of an `Options` class, in that field's `Annotated` type."""

    help: str
    metavar: str | None = None
    setting: str | None = None
    """This setting takes the option's value. An option that is no setting has None."""
    choices: tuple[str, ...] = ()
    """The UI's form offers these values in a drop-down, beside a field for a file's path."""

    def __get_pydantic_json_schema__(self, schema: CoreSchema, handler: GetJsonSchemaHandler) -> JsonSchemaValue:
        """Shapes the option's field in the UI's form, which shows a tab for each type that the option takes."""
        tabs: list[JsonSchemaValue] = []
        if self.choices:
            tabs.append({"type": "string", "enum": list(self.choices), "title": "built-in"})
        for each in handler(schema)["anyOf"]:
            if each["type"] == "null":  # the form would open on a tab of type null, and show no field to fill in
                tabs.append({"enum": [None], "title": "default"})
            elif each["type"] == "array":
                tabs.append({"type": "array", "items": {"type": "string"}})
            elif "enum" in each:
                tabs.append(each | {"title": "choose"})
            elif each.get("format") != "path":  # a form has no use for Python's paths
                tabs.append(each | {"title": "file"} if self.choices else each)
        return {"anyOf": tabs} if len(tabs) > 1 else tabs[0]


@dataclass(frozen=True)
class Options:
    """The base of the dataclasses whose fields are both a command's flags and a flow's parameters."""

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value in ("", []):  # a form sends an untouched field as an empty one
                object.__setattr__(self, name, None)

    def given(self) -> dict[str, Any]:
        """Returns the options that have a value, as keyword arguments for the flow."""
        return {name: value for name, value in vars(self).items() if value is not None}

    @classmethod
    def declared(cls) -> dict[str, Option]:
        return {name: field.annotation.__metadata__[-1] for name, field in inspect.signature(cls).parameters.items()}

    def overrides(self) -> Values:
        """Returns what the named options set, by the names of the settings."""
        given = self.given()
        return {
            option.setting: _without_paths(given[name])
            for name, option in self.declared().items()
            if option.setting and name in given
        }


def assigned(assignments: Assignments, flag: str) -> list[tuple[str, object]]:
    """Splits texts of the form KEY=VALUE into pairs, with the values unparsed, or returns the items of a dict."""
    if isinstance(assignments, Mapping):
        return [(name, _without_paths(value)) for name, value in assignments.items()]
    pairs: list[tuple[str, object]] = []
    for text in filter(None, [assignments] if isinstance(assignments, str) else assignments or []):
        refuse_credentials(text, flag)
        name, equals, value = text.partition("=")
        if not equals:
            raise UserError(f"{flag} takes section.key=value, and {text!r} has no '='.")
        pairs.append((name.strip(), value.strip()))
    return pairs


def parse_assignments(assignments: Assignments) -> Values:
    """Returns the values that `--set` gives."""
    return {
        name: parse_value(value, f"--set {name}") if isinstance(value, str) else value
        for name, value in assigned(assignments, "--set")
    }


def _without_paths(value: object) -> object:
    if isinstance(value, list | tuple):
        return [_without_paths(item) for item in value]
    return str(value) if isinstance(value, Path) else value


Parameters = ParamSpec("Parameters")
AnyOptions = TypeVar("AnyOptions", bound=Options)
Result = TypeVar("Result")


def takes(
    options: Callable[Parameters, AnyOptions],
) -> Callable[[Callable[[AnyOptions], Result]], Callable[Parameters, Result]]:
    """Turns a function of one options object into a function with a parameter for each option.

    Prefect builds the UI's form from the new signature, and takes each field's help from the new docstring.
    """
    fields = [each.replace(kind=each.POSITIONAL_OR_KEYWORD) for each in inspect.signature(options).parameters.values()]
    signature = inspect.Signature(sorted(fields, key=lambda field: field.default is not field.empty))
    helps = "".join(f"    {field.name}: {field.annotation.__metadata__[-1].help}\n" for field in fields)

    def decorate(function: Callable[[AnyOptions], Result]) -> Callable[Parameters, Result]:
        @functools.wraps(function)
        def with_parameters(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
            return function(options(**signature.bind(*args, **kwargs).arguments))  # type: ignore[call-arg]

        with_parameters.__dict__["__signature__"] = signature
        with_parameters.__annotations__ = {field.name: field.annotation for field in fields}
        with_parameters.__doc__ = f"{inspect.getdoc(function) or ''}\n\nArgs:\n{helps}"
        return with_parameters

    return decorate
