"""A nightly run's last steps: the gate before the backup, and after it the move of `latest`."""

from pathlib import Path
from statistics import fmean
from typing import Any

from prefect.events import emit_event

from bert_core.errors import Diverged
from bert_core.events import say, warn
from bert_core.manifest import Counters
from bert_core.model_line import LINK, Attempt
from bert_core.record import RunRecord, in_phase
from bert_core.scores import seeds_scores
from bert_core.store import Output
from corpus.preprocess import TOKENIZER
from corpus.readers.small_files import read_json_object
from corpus.shards import HELDOUT
from corpus.tokenizer import load_tokenizer
from tasks import report
from tasks.chain import OUTAGE_DELAYS
from tasks.cluster import call_here_or_on_cluster
from tasks.evaluate import evaluate_model
from tasks.gate import Comparison, compare_losses, compare_scores
from tasks.run import Run
from tasks.specs import spec_of
from training.jobs import MODEL, RescoreJob


def gate(run: Run) -> None:
    if not (night := run.night):
        return
    line, trained = night.line, run.outputs["train"]

    def fetch_promoted() -> tuple[RunRecord, Output] | None:
        line.sync()  # someone may have rolled back meanwhile
        return line.fetch(latest) if (latest := line.history.latest) else None

    promoted = run.chain.task("gate", fetch_promoted, OUTAGE_DELAYS)
    run.compared_with = line.history.latest.run if line.history.latest else None
    comparisons = _against(run, promoted[1]) if promoted else [_against_its_start(run)]
    reasons = [str(comparison) for comparison in comparisons if not comparison.passes]
    if not comparisons:
        reasons = ["the promoted model cannot read its samples, as with another tokenizer, and there is no task"]
    scores = run.outputs["evaluate"].counters if "evaluate" in run.outputs else {}
    run.attempt = Attempt(
        outcome="rejected" if reasons else "promoted",
        run=run.record.name,
        fingerprint=night.fingerprint,
        reasons=reasons,
        heldout_loss=trained.counters["heldout_loss"],
        heldout_limit=run.outputs["preprocess"].counters.get("heldout_limit"),
        scores={task: fmean(seeds_scores(each)) for task, each in scores.items()},
        train=trained.manifest.key,
    )
    run.describe("gate", report.gate(run.attempt, promoted[0].name if promoted else None, comparisons))


def promote(run: Run) -> None:
    """Only now, so that `latest` never points at a model that is not backed up."""
    if not run.night:
        return
    line = run.night.line
    run.chain.task("look-at-latest", line.sync, OUTAGE_DELAYS)
    if (line.history.latest and line.history.latest.run) != run.compared_with:
        say("The latest model has changed since the gate, which is now repeated.")
        gate(run)
    assert run.attempt
    _record(run, run.attempt.model_copy(update={"place": str(run.stages["backup"].path).rpartition("/")[2]}))


def reject_diverged(run: Run, divergence: Diverged) -> None:
    """It is an attempt like any other, or each night would repeat it."""
    assert run.night
    reason = str(divergence).rstrip(".")
    verdict = Attempt(outcome="rejected", run=run.record.name, fingerprint=run.night.fingerprint, reasons=[reason])
    run.describe("gate", report.gate(verdict, None, []))
    _record(run, verdict)


def night_summary(run: Run) -> dict[str, Any]:
    assert run.night
    line, verdict = run.night.line, run.attempt
    return {
        "name": line.name,
        "outcome": verdict.outcome if verdict else "unchanged",
        "reasons": verdict.reasons if verdict else [],
        "latest_run": line.history.latest.run if line.history.latest else None,
        "latest": str(line.folder / LINK) if line.history.latest else None,
    }


def _record(run: Run, verdict: Attempt) -> None:
    assert run.night
    line, run.attempt = run.night.line, verdict

    def record_once() -> None:
        line.sync()
        last = line.history.last_night
        line.record(*([] if last and last.fingerprint == verdict.fingerprint else [verdict]))

    run.chain.task("promote", record_once, OUTAGE_DELAYS)
    if verdict.reasons:
        warn(f"{verdict.run} is not promoted: {'; '.join(verdict.reasons)}.")
    else:
        say(f"{verdict.run} is now the latest model of {line.name}")
    resource = {"prefect.resource.id": f"bert-pipeline.model.{line.name}", "prefect.resource.name": line.name}
    emit_event(f"bert-pipeline.model.{verdict.outcome}", resource, payload=verdict.model_dump(mode="json"))


def _against_its_start(run: Run) -> Comparison:
    counters = run.outputs["train"].counters
    first, last = counters["curve"][0]["heldout_loss"], counters["heldout_loss"]
    return compare_losses("the held-out loss, beside that at the start,", last, first, run.settings.promotion)


def _against(run: Run, promoted: Output) -> list[Comparison]:
    settings, comparisons = run.settings.promotion, []
    samples = run.outputs[in_phase("preprocess", len(run.settings.phases) - 1)]
    if _can_read(promoted, samples, run.settings.phases[-1].samples.length):
        ours = _rescored(run, run.outputs["train"], samples, "rescore-candidate")
        theirs = _rescored(run, promoted, samples, "rescore-promoted")
        comparisons.append(compare_losses("the held-out loss", ours, theirs, settings))
    elif run.plan.tasks:  # a task alone would not do: small models, ruined or not, sit at its floor
        counters, what = run.outputs["train"].counters, "the held-out loss, beside guessing by word frequency,"
        by_frequency = compare_losses(what, counters["heldout_loss"], counters["unigram_loss"], settings)
        comparisons += [_against_its_start(run), by_frequency]
    if run.plan.tasks:
        scores = evaluate_model(run, promoted, "evaluate-promoted").counters
        comparisons += [
            compare_scores(task, run.outputs["evaluate"].counters[task], scores[task], settings) for task in scores
        ]
    return comparisons


def _can_read(trained: Output, samples: Output, length: int) -> bool:
    model = trained.read_folder(MODEL)
    theirs, ours = (load_tokenizer(folder).get_vocab() for folder in (model, samples.read_folder(TOKENIZER)))
    config = read_json_object(model / "config.json")
    has_segments = config["model_type"] != "modernbert" and config.get("type_vocab_size", 2) > 1
    fits = samples.counters.get("longest", length) <= config["max_position_embeddings"]
    return theirs == ours and fits and (has_segments or samples.manifest.settings["samples"]["objective"] == "mlm")


def _rescored(run: Run, trained: Output, samples: Output, name: str) -> float:
    def build(folder: Path) -> Counters:
        job = RescoreJob(
            model=run.handover.folder(trained, MODEL),
            heldout=run.handover.files(samples, f"{HELDOUT}/"),
            with_pairs=run.settings.samples.objective == "mlm-nsp",
            use_gpu=run.settings.train.device != "cpu",
        )
        return {"heldout_loss": call_here_or_on_cluster(run.ray, "training.rescore:heldout_loss", job)}

    spec = spec_of("rescore", {}, {"model": trained.digest(f"{MODEL}/"), HELDOUT: samples.digest(f"{HELDOUT}/")})
    return float(run.cached_stage(spec, build, name=name).counters["heldout_loss"])
