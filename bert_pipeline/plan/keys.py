"""All that decides each stage's output. Raise a version when a change of code changes that stage's result."""

from dataclasses import dataclass, field

from bert_core.errors import DamagedOutput
from bert_core.files import json_digest
from bert_core.settings import Settings, Stage
from bert_core.storage.record import in_phase
from bert_core.storage.store import Output, Spec, Store
from bert_pipeline.plan.plan import Plan
from bert_pipeline.plan.training_plan import TrainingPlan
from bert_pipeline.scoring import scores_spec
from corpus import extract, shard_import
from corpus.download import Downloader
from corpus.filters import overlap
from corpus.labelled.glue import GLUE
from corpus.labelled.task import read_task, task_file
from corpus.preprocess import TOKEN_COUNTS, TOKENIZER, corpus_digest
from corpus.readers.options import ReadOptions
from corpus.shards import HELDOUT_DOCUMENTS, TRAIN
from corpus.sources.files import CorpusFile
from corpus.tokenizer import encode
from training.jobs import MODEL

VERSIONS = {"download": 1, "preprocess": 1, "balance": 1, "model": 1, "rescore": 1}


def spec_of(kind: str, settings: dict[str, object], inputs: dict[str, str]) -> Spec:
    return Spec(kind, VERSIONS[kind], settings, inputs)


@dataclass(frozen=True)
class Specs:
    """Each needs the `outputs` of the stages before it."""

    settings: Settings
    plan: Plan
    store: Store
    outputs: dict[str, Output] = field(default_factory=dict)

    def download(self) -> Spec:
        plan, corpus = self.plan, self.settings.corpus
        inputs = {"sources": json_digest([source.identity for source in plan.sources])}
        for name, task in plan.fetched_tasks.items():
            inputs[name if name in GLUE else f"task {name}"] = json_digest(task.model_dump()) if task else "public"
        cap = {"max_documents": corpus.max_documents, **ReadOptions.of(corpus, "").model_dump()}
        return spec_of("download", cap if corpus.max_documents else {}, inputs)

    def preprocess(self, phase: int) -> Spec:
        return self.samples_from_before_upgrade(phase) or self._preprocess(phase)

    def samples_from_before_upgrade(self, phase: int) -> Spec | None:
        """Training that an earlier release began goes on with its samples, since no checkpoint would fit others."""
        if not (key := self.plan.begun_with.get(in_phase("preprocess", phase))):
            return None
        try:
            made = self.store.get("preprocess", key).manifest
        except DamagedOutput:
            return None
        if made.settings["versions"] == self._preprocess(phase).settings["versions"]:
            return None
        return Spec(made.kind, made.version, made.settings, made.inputs)

    def _preprocess(self, phase: int) -> Spec:
        settings, tokenizer, files = self.settings.phases[phase], self.plan.tokenizer, self.corpus_files()
        if shard_import.are_shards(files, self.store):
            return self._import(files)
        keyed: dict[str, object] = {
            "versions": {"text": extract.VERSION, "tokens": encode.VERSION, "overlap": overlap.VERSION},
            "corpus": settings.corpus.keyed() | {"language": settings.corpus.sentence_language},
            "weights": json_digest([file.weight for file in files]),
            "samples": settings.samples.keyed(),
            "tokenizer": tokenizer.digest() if tokenizer else settings.tokenizer.keyed(),
        }
        if settings.samples.static_masks:
            keyed["masks"] = settings.train.model_dump(include={"mask_rate", "whole_word_masking", "max_predictions"})
        if self.plan.least_heldout_limit:
            keyed["least_heldout_limit"] = self.plan.least_heldout_limit
        if self.plan.rotation:
            keyed["rotation"] = self.plan.rotation
        inputs = {"corpus": corpus_digest(files), "dev": json_digest(self.evaluation_sentences())}
        return spec_of("preprocess", keyed, inputs)

    def balance(self, phase: int) -> Spec:
        samples = self.outputs[in_phase("preprocess", phase)]
        return spec_of("balance", self.settings.balance.keyed(), {"samples": samples.digest(f"{TRAIN}/")})

    @property
    def training(self) -> TrainingPlan:
        return TrainingPlan(self.settings, self.plan.start, self.outputs, self.store)

    def untrained(self) -> Spec:
        settings, samples = self.settings, self.outputs["preprocess"]
        keyed: dict[str, object] = {
            "untrained": self.plan.start.digest or settings.model.keyed(),
            "seed": settings.train.seed,
            "objective": settings.samples.objective,
            "positions": self.plan.start.longest_sequence(settings),
        }
        return spec_of("model", keyed, {name: samples.digest(name) for name in (f"{TOKENIZER}/", TOKEN_COUNTS)})

    def evaluate(self, model_digest: str) -> Spec:
        tasks = {name: self.outputs["download"].digest(task_file(name)) for name in self.plan.fetched_tasks}
        for made in self.plan.tasks.keys() - tasks.keys():
            tasks[made] = self.outputs["preprocess"].digest(f"{HELDOUT_DOCUMENTS}/")
        return scores_spec(self.settings, model_digest, tasks)

    def corpus_files(self) -> list[CorpusFile]:
        downloader = Downloader(self.store, self.settings.corpus, self.plan.sources)
        pairs = zip(
            self.plan.sources, self.outputs["download"].counters["files"], strict=False
        )  # a cap leaves some out
        return [downloader.corpus_file(source, file["key"], file["max_documents"]) for source, file in pairs]

    def evaluation_sentences(self) -> tuple[str, ...]:
        names = self.plan.fetched_tasks if self.settings.corpus.decontaminate else {}
        return tuple(text for name in names for text in read_task(self.outputs["download"], name).dev_texts())

    def find_cached(self) -> list[Stage]:
        """The stages that are done, up to the first that is not. It fills `outputs` with theirs."""

        def find(name: str, spec: Spec) -> bool:
            if output := self.store.find(spec):
                self.outputs[name] = output
            return output is not None

        if not find("download", self.download()):
            return []
        cached: list[Stage] = ["download"]
        if self.settings.train.mode == "finetune":
            assert self.plan.tokenizer
            self.outputs["tokenizer"] = self.plan.tokenizer
            return ["download", "train"] if find("train", self.training.spec) else cached
        phases = range(len(self.settings.phases))
        if not all(find(in_phase("preprocess", phase), self.preprocess(phase)) for phase in phases):
            return cached
        if not all(find(in_phase("balance", phase), self.balance(phase)) for phase in phases):
            return [*cached, "preprocess"]
        cached += ["preprocess", "balance"]
        if not find("train", self.training.spec):
            return cached
        is_evaluated = self.plan.tasks and find("evaluate", self.evaluate(self.outputs["train"].digest(f"{MODEL}/")))
        return [*cached, "train", "evaluate"] if is_evaluated else [*cached, "train"]

    def _import(self, files: list[CorpusFile]) -> Spec:
        shard_import.check_settings(self.settings, files[0].name)
        assert self.plan.tokenizer
        keyed: dict[str, object] = {
            "versions": {"import": shard_import.VERSION},
            "heldout_fraction": self.settings.corpus.heldout_fraction,
            "samples": self.settings.samples.model_dump(include={"objective", "bin_size", "seed"}),
            "tokenizer": self.plan.tokenizer.digest(),
        }
        inputs = {"shards": shard_import.shards_digest(files), "dev": json_digest(self.evaluation_sentences())}
        return spec_of("preprocess", keyed, inputs)
