"""The base class of the settings and of each of their sections."""

from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    UNKEYED: ClassVar[frozenset[str]] = frozenset()
    """These settings stay out of cache keys: they say where or how fast, or other values stand for them there."""

    def keyed(self) -> dict[str, Any]:
        """Returns what goes into cache keys. Unset values stay out, so that a new optional setting spoils no cache."""
        return self.model_dump(mode="json", exclude=set(self.UNKEYED), exclude_none=True)
