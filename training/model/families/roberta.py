"""The forward pass of RoBERTa and XLM-R, which have BERT's layers with other positions and other heads."""

from typing import Any, cast

from torch import Tensor
from torch.nn.functional import gelu

from training.model.families.bert import Bert


class Roberta(Bert):
    def masked_lm_head(self, model: Any) -> Any:
        return model.lm_head

    def embed(self, model: Any, input_ids: Tensor, position_ids: Tensor, segment_ids: Tensor) -> Tensor:
        """The positions start after the padding id. The published models have one segment, which all tokens take."""
        embeddings = model.base_model.embeddings
        segment_ids = segment_ids.clamp(max=embeddings.token_type_embeddings.num_embeddings - 1)
        return super().embed(model, input_ids, position_ids + embeddings.padding_idx + 1, segment_ids)

    def before_decoder(self, model: Any, hidden: Tensor) -> Tensor:
        return cast(Tensor, model.lm_head.layer_norm(gelu(model.lm_head.dense(hidden))))

    def class_logits(self, model: Any, pooled: Tensor) -> Tensor:
        return cast(Tensor, model.classifier(pooled[:, None]))
