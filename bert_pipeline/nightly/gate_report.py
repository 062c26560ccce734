"""Describes the gate's decision in Markdown, for its Prefect artifact and for the run's `report.md`."""

from bert_core.results.training import UnseenCounts
from bert_pipeline.nightly.gate import Comparison
from bert_pipeline.nightly.model_line import Attempt
from bert_pipeline.reports.markdown_text import escape, table


def gate_report(attempt: Attempt, comparisons: list[Comparison], samples: UnseenCounts | None) -> str:
    reasons = escape(f": {'; '.join(attempt.reasons)}") if attempt.reasons else ""
    parts = ["## Gate", f"**{attempt.outcome.capitalize()}**{reasons}."]
    parts += [f"Note that {escape(note)}." for note in attempt.notes]
    rows = [
        (
            each.what,
            f"{each.candidate:.3f}",
            each.against,
            f"{each.reference:.3f}",
            each.gain or "",
            "" if each.limit is None else f"{each.limit:.3f}",
            each.result,
        )
        for each in comparisons
    ]
    if rows:
        parts.append(table(["What", "This model", "Against", "That one", "Difference", "Limit", ""], rows))
    if samples and samples.unseen:
        counts = f"{samples.unseen:,} of the {samples.samples:,} held-out samples"
        parts.append(f"The models' losses are compared on text that none of them was trained on: {counts}.")
    return "\n\n".join(parts)
