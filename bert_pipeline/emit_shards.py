"""Writes the balanced shards once more, in the format that `balance.emit` names, for a trainer of the user's own."""

from pathlib import Path

from bert_core.events import say
from bert_core.results.data import ImportCounts, parse_samples
from bert_core.settings import Settings
from bert_core.storage.manifest import Counters
from bert_core.storage.record import in_phase
from bert_core.storage.store import Output
from bert_pipeline.plan.keys import spec_of
from bert_pipeline.session import current_session
from corpus.formats import FORMATS
from corpus.formats.convert import Conversion, Target
from corpus.formats.lexicon import Lexicon
from corpus.formats.shard_files import ShardFile
from corpus.preprocess import TOKENIZER
from corpus.samples.masking import Masker
from corpus.shards import EMITTED


def emit_shards(samples: Output, shards: Output, settings: Settings, phase: int) -> Output:
    """Converts one phase's shards. `settings` are those of that phase."""
    assert settings.balance.emit
    length, has_masks = settings.samples.length, settings.samples.static_masks
    if isinstance(counts := parse_samples(samples.counters), ImportCounts):
        length, has_masks = max(length, -(-counts.longest // 8) * 8), counts.stored_masks
    target = Target(
        to=settings.balance.emit,
        shards=settings.balance.shards,
        length=length,
        max_predictions=settings.train.max_predictions,
    )
    draws_masks = FORMATS[target.to].needs_masks and not has_masks
    masks = settings.train.model_dump(include={"mask_rate", "whole_word_masking"}) if draws_masks else {}

    def build(folder: Path) -> Counters:
        lexicon = Lexicon(samples.read_folder(TOKENIZER))
        sources = [ShardFile(str(file), str(file), file.stat().st_size, FORMATS["native"]) for file in shards.read()]
        masker = Masker.of(lexicon.vocabulary, settings.train) if draws_masks else None
        (folder / EMITTED).mkdir()
        return Conversion(sources, target, lexicon, masker).run(folder / EMITTED)

    inputs = {"shards": shards.digest(), TOKENIZER: samples.digest(f"{TOKENIZER}/")}
    output = current_session().build(spec_of("emit", target.keyed() | masks, inputs), in_phase("emit", phase), build)
    where = f"{output.location}/{EMITTED}"
    say(f"As {target.to}, the shards are in {where}. Their tokenizer: {samples.location}/{TOKENIZER}")
    return output
