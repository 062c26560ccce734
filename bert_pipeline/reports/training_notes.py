"""Says in words which path training and fine-tuning took, and which model was exported."""

from bert_core.storage.manifest import Counters


def path_taken(counters: Counters) -> str:
    """Takes the counters of training, or of one seed of fine-tuning. Older outputs have the precision at most."""
    if "matrix_library" not in counters:
        return str(counters.get("precision", ""))
    compiled = "compiled" if counters["compiled"] else "not compiled"
    return f"{counters['precision']} on {counters['matrix_library']}, {counters['attention']} attention, {compiled}"


def training_path(train: Counters) -> str:
    return f"{train['workers']} × {train['device']} in {path_taken(train)}"


def finetuning_path(scores: Counters) -> str:
    """A task's seeds may have run on machines of several kinds. It is empty if the path was not recorded."""
    return "; or ".join(dict.fromkeys(filter(None, map(path_taken, scores["seeds"]))))


def export_note(train: Counters) -> str | None:
    """Returns a sentence if the exported model is not that of the last step."""
    step = train.get("exported_step", train["steps"])
    if step == train["steps"]:
        return None
    which = f"the checkpoint of step {step:,}" if step else "the starting model"
    note = f"The exported and scored model is {which}, not that of the last step, {train['steps']:,}"
    if "last_heldout_loss" in train:
        note += f", whose held-out loss is {train['last_heldout_loss']:.3f}"
    return f"{note}."
