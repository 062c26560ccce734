"""The unpadded forward pass of each model family, one module each. The families' facts are in `bert_core.families`."""

from training.model.families.architecture import Architecture
from training.model.families.bert import Bert
from training.model.families.distilbert import DistilBert
from training.model.families.megatron_bert import MegatronBert
from training.model.families.modernbert import ModernBert
from training.model.families.roberta import Roberta

ARCHITECTURES: dict[str, Architecture] = {
    "bert": Bert(),
    "megatron-bert": MegatronBert(),
    "modernbert": ModernBert(),
    "roberta": Roberta(),
    "xlm-roberta": Roberta(),
    "distilbert": DistilBert(),
}
"""The keys are those of `bert_core.families.FAMILIES`."""
