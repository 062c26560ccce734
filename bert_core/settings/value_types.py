"""The kinds of values that settings take, each with its limits."""

import re
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field, PositiveInt

from bert_core.errors import UserError

HIDDEN = "<a URL with credentials>"
_CREDENTIALS_IN_URL = re.compile(
    r"^\w+://[^/?#]*@|^\w+://[^/:]*:(?!\d+/)[^@]*@|^\w+://.*[?&][\w-]*(signature|sig|token|key|secret|password|credential)=",
    re.IGNORECASE,
)


def _without_credentials(location: str) -> str:
    if _CREDENTIALS_IN_URL.search(location):
        raise ValueError("the URL holds credentials, which would show in logs and in the UI. Use one without them")
    return location


def hide_credentials(text: str) -> str:
    """Replaces each URL in `text` that holds credentials with a placeholder."""
    return re.sub(r"\w+://\S+", lambda url: HIDDEN if _CREDENTIALS_IN_URL.search(url[0]) else url[0], text)


def refuse_credentials(text: str, option: str) -> None:
    """Refuses a text that holds a URL with credentials. Call it before any other message could quote the text."""
    if (shown := hide_credentials(text)) != text:
        raise UserError(f"{option} {shown}: the credentials would show in logs and in the UI. Use a URL without them.")


def _no_url(folder: str) -> str:
    if "://" in folder:
        raise ValueError("give a folder, and not a URL. --backup copies a run to S3")
    return folder


def _known_encoding(name: str) -> str:
    try:
        b"text".decode(name, "ignore")
    except (LookupError, UnicodeError):
        raise ValueError(f"Python knows no text encoding {name!r}") from None
    return name


def as_list(value: object) -> object:
    return [value] if isinstance(value, str | int | float) else value


def _one_or_several(languages: object) -> object:
    """Reads `en,de` as a list, and a list of one as its language, so that one meaning has one form in keys."""
    if isinstance(languages, str) and "," in languages:
        languages = languages.replace(",", " ").split()
    if isinstance(languages, list | tuple) and len(languages) < 2:
        return languages[0] if languages else None
    return languages


def _without_exponent(value: object) -> object:
    """Reads a count written as 2e9, which is how billions of tokens are given."""
    is_scientific = isinstance(value, str) and re.fullmatch(r"\d+(\.\d+)?[eE]\+?\d\d?", value)
    return float(str(value)) if is_scientific else value


Location = Annotated[str, Field(min_length=1), AfterValidator(_without_credentials)]
Folder = Annotated[str, Field(min_length=1), AfterValidator(_no_url)]
Name = Annotated[str, Field(pattern=r"^[a-z0-9][a-z0-9-]*$", max_length=100)]
"""Such a name is safe as a folder's name, in a key on S3, and in Prefect."""
ColumnName = Annotated[str, Field(coerce_numbers_to_str=True)]
Probability = Annotated[float, Field(ge=0, lt=1)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
Share = Annotated[float, Field(ge=0, le=1)]
Positive = Annotated[float, Field(gt=0)]
Count = Annotated[PositiveInt, BeforeValidator(_without_exponent)]
Length = Annotated[int, Field(ge=8, le=8192)]
MaskRate = Annotated[float, Field(gt=0, lt=1)]
Encoding = Annotated[str, AfterValidator(_known_encoding)]
Languages = Annotated[str | tuple[str, ...] | None, BeforeValidator(_one_or_several)]
