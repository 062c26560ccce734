"""The modules that are trained. Each wraps a transformers model, and maps a batch to a vector of summed losses."""

from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, linear, pad
from torch.nn.utils.rnn import pad_sequence

from training.data.batch import IGNORED, Batch, with_filler
from training.model.encoder import Encoder, runs_unpadded
from training.model.execution import Execution
from training.model.kernels.onednn import OneDnnLinear, onednn_product
from training.model.kernels.word_loss import WordLoss, row_parts


class Pretrainer(nn.Module):
    """Wraps a `ForPreTraining` or `ForMaskedLM` model. Its losses are the masked-LM and the next-sentence loss.

    If the batch says which tokens are repeated, the loss of detecting them comes third.
    """

    def __init__(self, model: Any, execution: Execution | None = None) -> None:
        super().__init__()
        self.model = model
        self.encoder = Encoder(model, execution or Execution())
        self.train(model.training)

    def forward(self, batch: Batch, *, counts_hits: bool = False) -> Tensor:
        batch = self.encoder.execution.shaped(batch)
        if counts_hits:  # This goes through `forward`, since that is where a sharded model gathers its weights.
            return self._loss_and_hits(batch)
        if batch.repeat_labels is not None:
            hidden = self.encoder(batch, None)
            masked, first = (hidden.index_select(0, at) for at in (batch.masked_positions, batch.first_positions))
            return torch.stack([*self._losses(batch, masked, first), _repeat_loss(hidden, batch.repeat_labels)])
        if batch.sequence_labels is None:
            return torch.stack(self._losses(batch, self.encoder(batch, batch.masked_positions), None))
        return torch.stack(self._losses(batch, *self._masked_and_first_states(batch)))

    def logits(self, batch: Batch) -> Tensor:
        """Returns the logits over the vocabulary at the masked positions."""
        return self._word_logits(self.encoder(batch, batch.masked_positions))[:, : self.model.config.vocab_size]

    def _losses(self, batch: Batch, masked: Tensor, first: Tensor | None) -> list[Tensor]:
        word_loss = self._word_loss(masked, batch.masked_labels)
        if first is None or batch.sequence_labels is None:
            return [word_loss, torch.zeros_like(word_loss)]
        return [word_loss, _summed_loss(self._pair_logits(first), batch.sequence_labels)]

    def _loss_and_hits(self, batch: Batch) -> Tensor:
        """Returns the summed masked-LM loss, and how many words and how many pairs are guessed right."""
        masked, first = self._masked_and_first_states(batch)
        figures = torch.zeros(3, device=masked.device)
        for rows in row_parts(len(masked), self.model.config.vocab_size):
            logits, labels = self._word_logits(masked[rows]), batch.masked_labels[rows]
            figures[0] += _summed_loss(logits, labels)
            figures[1] += (logits.argmax(1) == labels).sum()
        if batch.sequence_labels is not None:
            figures[2] = (self._pair_logits(first).argmax(1) == batch.sequence_labels).sum()
        return figures

    def _masked_and_first_states(self, batch: Batch) -> tuple[Tensor, Tensor]:
        hidden = self.encoder(batch, torch.cat([batch.masked_positions, batch.first_positions]))
        masked, first = hidden.split([len(batch.masked_positions), len(batch.first_positions)])
        return masked, first

    def _pair_logits(self, first: Tensor) -> Tensor:
        return self.encoder.architecture.next_sentence_logits(self.model, first)

    def _word_loss(self, hidden: Tensor, labels: Tensor) -> Tensor:
        decoder, execution = self.model.get_output_embeddings(), self.encoder.execution
        number_type = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else decoder.weight.dtype
        # In fp16 a gradient must be scaled before it is multiplied, and `WordLoss` does it after.
        is_plain = execution.vocabulary_multiple == 1 and number_type != torch.float16
        if is_plain and hidden.is_cpu and hidden.requires_grad:
            states = self.encoder.architecture.before_decoder(self.model, hidden)
            arithmetic = number_type, onednn_product if isinstance(decoder, OneDnnLinear) else torch.mm
            loss: Tensor = WordLoss.apply(states, decoder.weight, _bias_of(decoder), labels, *arithmetic)  # type: ignore[no-untyped-call]
            return loss
        return execution.run(self._loss_of_all_logits, hidden, labels)

    def _loss_of_all_logits(self, hidden: Tensor, labels: Tensor) -> Tensor:
        return _summed_loss(self._word_logits(hidden), labels)

    def _word_logits(self, hidden: Tensor) -> Tensor:
        """Pads the vocabulary to a size that is fast to multiply, with words whose probability is exactly zero."""
        decoder = self.model.get_output_embeddings()
        states = self.encoder.architecture.before_decoder(self.model, hidden)
        if not (spare := -len(decoder.weight) % self.encoder.execution.vocabulary_multiple):
            return cast(Tensor, decoder(states))
        bias = pad(_bias_of(decoder), (0, spare), value=-torch.inf)
        return linear(states, pad(decoder.weight, (0, 0, 0, spare)), bias)


class Classifier(nn.Module):
    """Wraps any sequence classifier. One of a family that we do not know runs in transformers' own code, padded."""

    def __init__(self, model: Any, execution: Execution | None = None) -> None:
        super().__init__()
        self.model = model
        self.encoder = Encoder(model, execution or Execution()) if runs_unpadded(model.config) else None
        self.class_weights: Tensor | None = None
        self.train(model.training)

    @property
    def pools_by_mean(self) -> bool:
        return bool(self.encoder and self.encoder.architecture.pools_by_mean(self.model.config))

    def labels(self, batch: Batch) -> Tensor:
        """Returns a label for each row of the logits. A model that pools by the mean has rows for the fillers too."""
        labels = batch.sequence_labels
        assert labels is not None
        rows = len(batch.lengths)
        return with_filler(labels, rows, IGNORED)[:rows] if self.pools_by_mean else labels

    def logits(self, batch: Batch) -> Tensor:
        if not (encoder := self.encoder):
            return self._padded_logits(batch)
        if self.pools_by_mean:
            pooled = torch.stack([sequence.mean(0) for sequence in encoder(batch, None).split(batch.lengths)])
        else:
            pooled = encoder(batch, batch.first_positions)
        return encoder.architecture.class_logits(self.model, pooled)

    def forward(self, batch: Batch) -> Tensor:
        if self.encoder:
            batch = self.encoder.execution.shaped(batch)
        return torch.stack([self.loss(self.logits(batch), self.labels(batch))])

    def loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Returns the squared error if the labels are scores, and else the cross-entropy."""
        if labels.is_floating_point():
            return ((logits[:, 0].float() - labels).square() * (labels != IGNORED)).sum()
        return _summed_loss(logits, labels, self.class_weights)

    def _padded_logits(self, batch: Batch) -> Tensor:
        logits: Tensor = self.model(**padded_inputs(batch, self.model.config)).logits
        return logits


class Labeller(Classifier):
    """Wraps a sequence classifier that says yes or no to each label by itself."""

    def loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        wanted = (labels == 1).float()
        losses = binary_cross_entropy_with_logits(
            logits.float(), wanted, pos_weight=self.class_weights, reduction="none"
        )
        return (losses * (labels != IGNORED)).sum()


class Tagger(Classifier):
    """Wraps a token classifier. The tagged positions take the place of the masked ones."""

    def labels(self, batch: Batch) -> Tensor:
        return batch.masked_labels

    def logits(self, batch: Batch) -> Tensor:
        if not (encoder := self.encoder):
            rows = zip(self._padded_logits(batch), batch.lengths, strict=True)
            return torch.cat([row[:length] for row, length in rows])[batch.masked_positions]
        return encoder.architecture.tag_logits(self.model, encoder(batch, batch.masked_positions))


def padded_inputs(batch: Batch, config: Any) -> dict[str, Tensor]:
    """Returns the batch as transformers' own forward pass takes it."""

    def padded(values: Tensor, filler: int = 0) -> Tensor:
        return pad_sequence(list(values.split(batch.lengths)), batch_first=True, padding_value=filler)

    inputs = {
        "input_ids": padded(batch.input_ids, config.pad_token_id or 0),
        "attention_mask": padded(torch.ones_like(batch.input_ids)),
    }
    if getattr(config, "type_vocab_size", 0) > 1:
        inputs["token_type_ids"] = padded(batch.segment_ids)
    return inputs


def _repeat_loss(hidden: Tensor, labels: Tensor) -> Tensor:
    """The first number of a token's state serves as its logit, so the model needs no further weights.

    That number is normalised to a size of about 1, and is doubled so that the model can be sure of itself.
    """
    losses = binary_cross_entropy_with_logits(2 * hidden[:, 0].float(), (labels == 1).float(), reduction="none")
    return (losses * (labels != IGNORED)).sum()


def _bias_of(decoder: Any) -> Tensor:
    return cast(Tensor, decoder.weight.new_zeros(len(decoder.weight)) if decoder.bias is None else decoder.bias)


def _summed_loss(logits: Tensor, labels: Tensor, class_weights: Tensor | None = None) -> Tensor:
    return cross_entropy(logits.float(), labels, class_weights, ignore_index=IGNORED, reduction="sum")
