"""The two things that are trained. Both map a batch to its summed masked-LM loss and summed sequence loss."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.nn.utils.rnn import pad_sequence

from training.batch import Batch
from training.model import bert, modernbert

ARCHITECTURES = {"bert": bert, "modernbert": modernbert}


class Pretrainer(nn.Module):
    """Around `BertForPreTraining`, `BertForMaskedLM` or `ModernBertForMaskedLM`."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def logits(self, batch: Batch) -> tuple[Tensor, Tensor | None]:
        """Over the vocabulary at the masked positions, and for pairs over 'follows' and 'is random'."""
        architecture = ARCHITECTURES[self.model.config.model_type]
        if batch.sequence_labels is None:
            return architecture.word_logits(
                self.model, architecture.encode(self.model, batch, batch.masked_positions)
            ), None
        hidden = architecture.encode(self.model, batch, torch.cat([batch.masked_positions, batch.first_positions]))
        masked, first = hidden.split([len(batch.masked_positions), len(batch.lengths)])
        return architecture.word_logits(self.model, masked), architecture.next_sentence_logits(self.model, first)

    def forward(self, batch: Batch) -> Tensor:
        words, next_sentence = self.logits(batch)
        word_loss = _summed_loss(words, batch.masked_labels)
        if next_sentence is None:
            return torch.stack([word_loss, torch.zeros_like(word_loss)])
        return torch.stack([word_loss, _summed_loss(next_sentence, batch.sequence_labels)])


class Classifier(nn.Module):
    """Around any of transformers' sequence classifiers. Those that are no BERT or ModernBERT run padded."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def logits(self, batch: Batch) -> Tensor:
        architecture = ARCHITECTURES.get(self.model.config.model_type)
        logits: Tensor = architecture.class_logits(self.model, batch) if architecture else self._padded_logits(batch)
        return logits

    def forward(self, batch: Batch) -> Tensor:
        loss = _summed_loss(self.logits(batch), batch.sequence_labels)
        return torch.stack([torch.zeros_like(loss), loss])

    def _padded_logits(self, batch: Batch) -> Tensor:
        def padded(values: Tensor, filler: int = 0) -> Tensor:
            return pad_sequence(list(values.split(batch.lengths)), batch_first=True, padding_value=filler)

        config = self.model.config
        inputs = {
            "input_ids": padded(batch.input_ids, config.pad_token_id or 0),
            "attention_mask": padded(torch.ones_like(batch.input_ids)),
        }
        if getattr(config, "type_vocab_size", 0) > 1:
            inputs["token_type_ids"] = padded(batch.segment_ids)
        logits: Tensor = self.model(**inputs).logits
        return logits


def _summed_loss(logits: Tensor, labels: Tensor | None) -> Tensor:
    assert labels is not None
    return cross_entropy(logits.float(), labels, reduction="sum")
