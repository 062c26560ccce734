"""How a stage's inputs reach its job: verified here, or by way of S3 if the cluster shares no disk with us."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from bert_core.files import file_digest
from bert_core.hub import MODEL_FILES, OLD_WEIGHTS
from bert_core.storage.manifest import Counters
from bert_core.storage.store import Output, Spec, Store
from corpus.readers.files.verified_file import changed
from corpus.sources.files import CorpusFile
from training.jobs import Start


@dataclass(frozen=True)
class Handover:
    store: Store
    shares_no_disk: bool = False

    def files(self, output: Output, prefix: str = "") -> list[Path]:
        """A job that is apart fetches and verifies them itself, so they never pass through this machine."""
        return output.paths(prefix) if self.shares_no_disk else output.read(prefix)

    def folder(self, output: Output, name: str) -> Path:
        self.files(output, f"{name}/")
        return output.folder / name

    def corpus_file(self, file: CorpusFile) -> CorpusFile:
        if file.key or not self.shares_no_disk:
            return file
        spec = Spec("file", 2, inputs={"copy of": file.digest})
        copy = self._copied(spec, {"data": file.path}, {file.path: file.digest})
        return file.model_copy(update={"path": copy.folder / "data", "key": copy.manifest.key})

    def start(self, start: Start) -> Start:
        if not (start.folder and start.digest and self.shares_no_disk):
            return start
        patterns = [*MODEL_FILES, *([] if any(start.folder.glob("*.safetensors")) else [OLD_WEIGHTS])]
        files = {file.name: file for pattern in patterns for file in start.folder.glob(pattern) if file.is_file()}
        digests = self.store.digests_of(files.values())
        spec = Spec("model", 2, inputs={name: digests[file] for name, file in files.items()})
        return start.model_copy(update={"folder": self._copied(spec, files, digests).folder})

    def _copied(self, spec: Spec, files: dict[str, Path], digests: dict[Path, str]) -> Output:
        """Each copy is checked itself, since a file may be rewritten while it is read."""

        def copy(folder: Path) -> Counters:
            for name, file in files.items():
                shutil.copyfile(file, folder / name)
                if file_digest(folder / name) != digests[file]:
                    raise changed(file)
            return {}

        return self.store.build(spec, copy)
