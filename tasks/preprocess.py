"""Stage 2 turns the corpus's files into tokenized samples, or imports them if they are shards already."""

from pathlib import Path

from prefect import task

from bert_core.errors import UserError
from bert_core.events import warn
from bert_core.results.data import ImportCounts, TextCounts, parse_samples
from bert_core.storage.record import in_phase
from bert_core.storage.store import Output
from bert_pipeline.plan import keys
from bert_pipeline.plan.plan import Plan
from bert_pipeline.reports import stage_reports
from bert_pipeline.session import current_session
from bert_pipeline.stage_results import Corpus, Samples
from corpus.filters import overlap
from corpus.filters.drops import Drops
from corpus.preprocess import TOKENIZER, PreprocessJob
from corpus.shard_import import ImportShardsJob, are_shards
from corpus.tokenizer.files import load_tokenizer
from corpus.tokenizer.fit import TokenizerFit
from corpus.tokenizer.unspaced_text import sampled_rows, share_without_words
from tasks.runtime.artifacts import describe
from tasks.runtime.stage import retried, stage

RAY_FROM_BYTES, RAY_FROM_FILES = 64 << 20, 3000
"""For a corpus below both limits, starting Ray takes longer than it saves."""
MIN_RANDOM_PAIR_SHARE, MAX_RANDOM_PAIR_SHARE = 0.3, 0.8
"""About half of all sentence pairs should be random. Far fewer mean that documents have no others beside them, and
many more that most documents have one sentence.
"""
MAX_SHARE_WITHOUT_WORDS = 0.1


@task(**retried())
@stage
def preprocess(corpus: Corpus, plan: Plan) -> Samples:
    """Extracts, filters and tokenizes the documents, and cuts them into samples for each phase of training."""
    if not plan.extension and keys.samples_from_before_upgrade(corpus, plan, 0, current_session().store):
        warn(
            "This run began before an upgrade, and keeps its samples so that its checkpoints still fit. "
            "Once it has finished, the same command makes them anew, and trains again if they differ."
        )
    phases = [_make_samples(corpus, plan, phase) for phase in range(len(plan.settings.phases))]
    counts = parse_samples(phases[0].counters)
    if isinstance(counts, ImportCounts):
        _check_imported(counts, plan)
    else:
        settings = plan.settings
        has_task_as_corpus = bool(set(settings.corpus.sources) & set(settings.evaluate.tasks))
        for warning in warnings_of(
            counts, keeps_tokenizer=settings.keeps_models_tokenizer, expects_overlap=has_task_as_corpus
        ):
            warn(warning)
    keeps_imported_masks = isinstance(counts, ImportCounts) and counts.stored_masks
    masks_words = any(phase.train.whole_word_masking for phase in plan.settings.phases) and not keeps_imported_masks
    if masks_words and not plan.settings.trains_embedder and (misfit := whole_word_warning(phases[0])):
        warn(misfit)
    return Samples.of(phases)


def _make_samples(corpus: Corpus, plan: Plan, phase: int) -> Output:
    session, settings = current_session(), plan.settings.phases[phase]
    imports_shards = are_shards(corpus.files, session.store)

    def make_job(folder: Path) -> PreprocessJob:
        return (ImportShardsJob if imports_shards else PreprocessJob)(
            store=session.store,
            folder=folder,
            settings=settings,
            files=corpus.files,
            tokenizer_key=plan.tokenizer.manifest.key if plan.tokenizer else None,
            evaluation_sentences=keys.dev_sentences(corpus, plan),
            least_heldout_limit=plan.least_heldout_limit,
            rotation=plan.rotation,
        )

    spec = keys.preprocess(corpus, plan, phase, session.store)
    is_large = sum(file.size for file in corpus.files) >= RAY_FROM_BYTES or len(corpus.files) >= RAY_FROM_FILES
    output = session.run_job(spec, in_phase("preprocess", phase), make_job, is_large=is_large, resume=True)
    counts = parse_samples(output.counters)
    session.note_output("tokenizer", counts.tokenizer_key)
    if not (imports_shards and phase):  # All phases share the same imported shards.
        describe("preprocess", stage_reports.preprocess(counts, settings.samples.length), phase)
    return output


def _check_imported(counts: ImportCounts, plan: Plan) -> None:
    if counts.longest > (limit := plan.start.longest_sequence(plan.settings)):
        advice = "Choose another model" if plan.start.positions else "Raise samples.length"
        raise UserError(f"A row of the shards has {counts.longest} tokens, and the model reads {limit}. {advice}.")
    if counts.pairs and plan.settings.samples.objective == "mlm":
        warn("The shards' next-sentence labels are not used. To train on them, set samples.objective=mlm-nsp.")
    if counts.dev_rows > counts.rows / 10:
        warn(_overlap_warning(f"{counts.dev_rows:,} rows of the shards"))


def warnings_of(counts: TextCounts, *, keeps_tokenizer: bool = False, expects_overlap: bool = False) -> list[str]:
    """Returns a warning for each sign that the corpus, the tokenizer or the settings do not fit each other."""
    warnings = Drops.total([counts.drops]).warnings(counts.documents)
    quoting = counts.drops.counts.get(f"documents: {overlap.REASON}", 0)
    if quoting > counts.documents / 10 and not expects_overlap:
        warnings.append(_overlap_warning(f"{quoting:,} documents"))
    if counts.heldout_has_near_copies:
        warnings.append(
            "Every document that could be held out has near copies in training, so the held-out loss does not show "
            "how the model does on new text. Add other text, or remove the copies with corpus.near_duplicates=0.7."
        )
    if counts.slow_because:
        warnings.append(f"Tokenizing used the slower reference encoder: {counts.slow_because}.")
    if misfit := TokenizerFit(counts.pieces_per_word, counts.unknown_share).warning(is_models_own=keeps_tokenizer):
        warnings.append(misfit)
    if counts.random_pairs is not None:
        warnings += _pair_warnings(counts.random_pairs / counts.train_samples)
    return warnings


def _pair_warnings(random_share: float) -> list[str]:
    if random_share > MAX_RANDOM_PAIR_SHARE:
        return [
            f"{random_share:.0%} of the pairs have a random second half, since few documents have a next sentence. "
            "Set samples.objective=mlm, or check corpus.text_documents."
        ]
    if random_share < MIN_RANDOM_PAIR_SHARE:
        return [
            f"{random_share:.0%} of the pairs have a random second half, where half of them should, so next-sentence "
            "prediction has little to learn from. That half comes from another document, and the documents are too "
            "few or too long. Add documents, cut the text into more with corpus.text_documents, "
            "or set samples.objective=mlm."
        ]
    return []


def whole_word_warning(samples: Output) -> str | None:
    """Returns a warning if whole-word masking would not mask whole words in much of the text."""
    share = share_without_words(sampled_rows(samples), load_tokenizer(samples.read_folder(TOKENIZER)))
    if share <= MAX_SHARE_WITHOUT_WORDS:
        return None
    return (
        f"Whole-word masking cannot find the words in {share:.0%} of the text or more, which is in a script without "
        "spaces, such as Chinese, Japanese or Thai. There it masks single characters, word pieces or whole clauses. "
        "Set train.whole_word_masking=false, or put spaces between the words and use a tokenizer that keeps them whole."
    )


def _overlap_warning(what: str) -> str:
    return (
        f"{what} share a passage with a dev set, and are left out. "
        "If that is boilerplate, remove it from the task, or set corpus.decontaminate=false."
    )
