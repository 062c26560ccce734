"""Reads the files that transformers keeps beside a vocabulary, and which change the ids that it gives."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ValidationError
from tokenizers import AddedToken

from bert_core.errors import UserError
from corpus.readers.files.small_files import read_json_object
from corpus.tokenizer.files import CONFIG_FILE

ADDED_FILE, SPECIALS_FILE, MODEL_CONFIG_FILE = "added_tokens.json", "special_tokens_map.json", "config.json"
OPTION_FILES = [ADDED_FILE, SPECIALS_FILE, CONFIG_FILE]
"""Where two of these files disagree, the later one counts."""


class Token(BaseModel):
    """A token that is cut out of the text before the vocabulary is consulted."""

    content: str
    single_word: bool = False
    lstrip: bool = False
    rstrip: bool = False
    normalized: bool | None = None
    special: bool = False

    def as_added(self) -> AddedToken:
        normalized = not self.special if self.normalized is None else self.normalized
        return AddedToken(**self.model_dump(exclude={"normalized"}), normalized=normalized)


NamedToken = Annotated[Token, BeforeValidator(lambda given: {"content": given} if isinstance(given, str) else given)]


class TokenizerOptions(BaseModel):
    """The entries of `tokenizer_config.json` that matter here. One that is None was not given."""

    tokenizer_class: str | None = None
    do_lower_case: bool | None = None
    strip_accents: bool | None = None
    tokenize_chinese_chars: bool | None = None
    add_prefix_space: bool | None = None
    pad_token: NamedToken | None = None
    unk_token: NamedToken | None = None
    cls_token: NamedToken | None = None
    sep_token: NamedToken | None = None
    mask_token: NamedToken | None = None
    additional_special_tokens: list[NamedToken] | None = None
    extra_special_tokens: list[NamedToken] | dict[str, NamedToken] | None = None
    added_tokens_decoder: dict[int, NamedToken] = {}

    @classmethod
    def beside(cls, vocabulary: Path) -> Self:
        values: dict[str, Any] = {}
        with suppress(UserError):  # A vocabulary may lie beside no model, or beside some other program's config.
            values["tokenizer_class"] = read_json_object(vocabulary.with_name(MODEL_CONFIG_FILE)).get("tokenizer_class")
        for file in filter(Path.is_file, map(vocabulary.with_name, OPTION_FILES)):
            given = read_json_object(file)
            if file.name == ADDED_FILE:
                given = {"added_tokens_decoder": {str(index): token for token, index in given.items()}}
            try:
                cls.model_validate(given)
            except ValidationError as error:
                first = error.errors()[0]
                raise UserError(f"In {file}, {first['loc'][0]} is unusable: {first['msg']}. Mend it.") from None
            values |= {key: value for key, value in given.items() if value is not None}
        return cls.model_validate(values)

    @property
    def class_name(self) -> str | None:
        return self.tokenizer_class and self.tokenizer_class.removesuffix("Fast")

    def further_specials(self) -> list[str]:
        """Returns the special tokens that have none of the five roles which training needs."""
        extra = self.extra_special_tokens or []
        tokens = [*(self.additional_special_tokens or []), *(extra.values() if isinstance(extra, dict) else extra)]
        return [token.content for token in tokens]
