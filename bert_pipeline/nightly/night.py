"""One nightly run's place in its line of models."""

from dataclasses import dataclass
from typing import Any

from bert_core.storage.record import RunRecord
from bert_pipeline.nightly.line_sources import sources_of
from bert_pipeline.nightly.model_line import LINK, Attempt, ModelLine
from bert_pipeline.results import NightSummary


@dataclass(frozen=True)
class Night:
    line: ModelLine
    fingerprint: str
    """A digest of tonight's settings and sources. If the last night had the same one, nothing is new."""
    is_unchanged: bool
    rotation: int
    """How many nights, tonight included, have replayed a share of the old documents."""
    start: Attempt | None = None
    """The line's model that tonight continues from."""

    def attempt(self, record: RunRecord, reasons: list[str], **figures: Any) -> Attempt:
        """Returns tonight's entry for the history. Any reason rejects the model."""
        return Attempt(
            outcome="rejected" if reasons else "promoted",
            run=record.name,
            fingerprint=self.fingerprint,
            sources=sources_of(record),
            reasons=reasons,
            rotation=self.rotation,
            **figures,
        )

    def summary(self, attempt: Attempt | None) -> NightSummary:
        """Says how the night ended. A night on which nothing was new makes no attempt."""
        latest = self.line.history.latest
        return NightSummary(
            name=self.line.name,
            outcome=attempt.outcome if attempt else "unchanged",
            reasons=attempt.reasons if attempt else [],
            notes=attempt.notes if attempt else [],
            latest_run=latest.run if latest else None,
            latest=self.line.folder / LINK if latest else None,
        )
