"""Part of stage 3: the balanced shards once more, in the format of a user's own trainer."""

from pathlib import Path

from bert_core.events import say
from bert_core.settings import ShardFormatName
from bert_core.storage.manifest import Counters
from bert_core.storage.record import in_phase
from bert_core.storage.store import Spec
from corpus.formats import FORMATS
from corpus.formats.convert import Conversion, Target
from corpus.formats.lexicon import Lexicon
from corpus.formats.shard_files import ShardFile
from corpus.preprocess import TOKENIZER
from corpus.samples.masking import Masker
from corpus.shards import EMITTED
from tasks.run import Run

VERSION = 1


def emit(run: Run, name: ShardFormatName, phase: int) -> None:
    settings = run.settings.phases[phase]
    samples, shards = (run.outputs[in_phase(stage, phase)] for stage in ("preprocess", "balance"))
    target = Target(
        to=name,
        shards=settings.balance.shards,
        length=max(settings.samples.length, -(-samples.counters.get("longest", 0) // 8) * 8),
        max_predictions=settings.train.max_predictions,
    )
    draws_masks = FORMATS[name].needs_masks and not samples.counters.get("stored_masks", settings.samples.static_masks)
    masks = settings.train.model_dump(include={"mask_rate", "whole_word_masking"}) if draws_masks else {}

    def build(folder: Path) -> Counters:
        lexicon = Lexicon(samples.read_folder(TOKENIZER))
        sources = [ShardFile(str(file), str(file), file.stat().st_size, FORMATS["native"]) for file in shards.read()]
        masker = Masker.of(lexicon.vocabulary, settings.train) if draws_masks else None
        (folder / EMITTED).mkdir()
        return Conversion(sources, target, lexicon, masker).run(folder / EMITTED)

    inputs = {"shards": shards.digest(), TOKENIZER: samples.digest(f"{TOKENIZER}/")}
    output = run.cached_stage(Spec("emit", VERSION, target.keyed() | masks, inputs), build, phase=phase)
    say(f"As {name}, the shards are in {output.location}/{EMITTED}. Their tokenizer: {samples.location}/{TOKENIZER}")
