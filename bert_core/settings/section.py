"""What all sections of the settings share."""

from typing import Any, ClassVar

from pydantic import (
    BaseModel,
    ConfigDict,
)


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    UNKEYED: ClassVar[frozenset[str]] = frozenset()
    """Settings that say where or how fast, and leave the result alone."""

    def keyed(self) -> dict[str, Any]:
        """What goes into cache keys. Unset values stay out, so that a new optional setting spoils no cache."""
        return self.model_dump(mode="json", exclude=set(self.UNKEYED), exclude_none=True)
