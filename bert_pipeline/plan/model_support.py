"""Refuses, from its config alone, a model that cannot do what is asked of it. Its weights are then never fetched."""

from pathlib import Path

from bert_core.errors import UserError
from bert_core.families import Config, family_name, family_of
from bert_core.hub import weights_in
from corpus.readers.files.small_files import read_json_object

TASK_HEADS = ("ForSequenceClassification", "ForTokenClassification", "ForQuestionAnswering", "ForMultipleChoice")


def check_plain_encoder(config: Config, name: str) -> None:
    """Refuses the variants of a family that its forward pass would run without complaint, and wrongly."""
    if not (family := family_of(config)):
        return
    if config.get("is_decoder"):
        raise UserError(f"{name} is set up as a decoder, by is_decoder. Choose a plain encoder.")
    if (positions := config.get("position_embedding_type") or "absolute") not in ("absolute", "sans_pos"):
        raise UserError(
            f"{name} has relative positions or others that a plain {family.title} lacks: its "
            f"position_embedding_type is {positions}. Choose a plain encoder."
        )


def check_can_be_scored(file: Path, name: str) -> None:
    config = read_json_object(file)
    check_plain_encoder(config, name)
    # Asking transformers takes seconds, which only a download that it may save is worth.
    if family_of(config) or weights_in(file.parent):
        return
    from transformers.models.auto import modeling_auto as auto

    types = {*auto.MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING_NAMES, *auto.MODEL_FOR_TOKEN_CLASSIFICATION_MAPPING_NAMES}
    if family_name(config) not in types:
        raise UserError(
            f"{name} is of the family {family_name(config)}, for which transformers has no head that classifies text. "
            "Choose a text encoder."
        )


def check_fills_masks(file: Path, name: str) -> None:
    """Refuses a model whose config shows that it has no masked-LM head. Otherwise its weights show that later."""
    config = read_json_object(file)
    check_plain_encoder(config, name)
    saved_as = [str(each) for each in config.get("architectures") or []]
    if saved_as and all(each.endswith(TASK_HEADS) for each in saved_as):
        raise UserError(
            f"{name} is a {saved_as[0]} and has no masked-LM head, so it cannot guess words. "
            "Give the model that it was fine-tuned from."
        )
    if family_of(config):
        return
    from transformers.models.auto import modeling_auto as auto

    if family_name(config) not in auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES:
        raise UserError(
            f"{name} is of the family {family_name(config)}, for which transformers has no masked-LM head, so it "
            "cannot guess words. Choose a text encoder."
        )
