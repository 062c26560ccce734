"""A run's folder in the workspace, which holds its record, its Markdown report and copies of its logs."""

import shutil
from pathlib import Path

from bert_core.files import write_text
from bert_core.storage.record import REPORT, RunRecord
from bert_core.storage.recorder import RunRecorder


class RunFolder:
    """The caller must hold the folder's lock for as long as it uses this."""

    def __init__(self, runs: Path, record: RunRecord) -> None:
        self.recorder = RunRecorder.begin(runs, record.model_copy(deep=True))
        self.path = self.recorder.folder
        self._sections: dict[str, str] = {}

    def add_to_report(self, section: str, markdown: str) -> None:
        """Adds or replaces a section. A run that stops before an earlier attempt did leaves that one's report alone."""
        self._sections[section] = markdown
        if not self.recorder.is_revisit:
            write_text(self.path / REPORT, "\n\n".join([f"# Run {self.path.name}", *self._sections.values()]) + "\n")

    def keep_log(self, log: Path) -> None:
        """Copies the log into the folder. A copy that is there stays as it is, since the backup may list it."""
        if not (kept := self.path / "logs" / log.name).exists():
            kept.parent.mkdir(exist_ok=True)
            shutil.copyfile(log, kept)
