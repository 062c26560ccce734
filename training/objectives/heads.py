"""The things that are trained. Each maps a batch to its summed loss over tokens and its summed loss over sequences."""

from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, linear, pad
from torch.nn.utils.rnn import pad_sequence

from training.data.batch import IGNORED, Batch
from training.model.bert import next_sentence_logits
from training.model.encoder import ARCHITECTURES, Encoder
from training.model.execution import Execution
from training.model.kernels.onednn import OneDnnLinear
from training.model.kernels.word_loss import WordLoss


class Pretrainer(nn.Module):
    """Around the `ForPreTraining` or `ForMaskedLM` class of one of the architectures."""

    def __init__(self, model: Any, execution: Execution | None = None) -> None:
        super().__init__()
        self.model = model
        self.encoder = Encoder(model, execution or Execution())
        if hasattr(model, "cls") and model.cls.predictions.bias is not model.get_output_embeddings().bias:
            model.cls.predictions.bias.requires_grad_(False)  # untied, nothing uses it, and DDP would wait for it
        self.train(model.training)

    def forward(self, batch: Batch, *, counts_hits: bool = False) -> Tensor:
        batch = self.encoder.execution.shaped(batch)
        if counts_hits:  # by way of `forward`, where a sharded model gathers its weights
            return self._loss_and_hits(batch)
        run = self.encoder.execution.run
        if batch.sequence_labels is None:
            word_loss = run(self._word_loss, self.encoder(batch, batch.masked_positions), batch.masked_labels)
            return torch.stack([word_loss, torch.zeros_like(word_loss)])
        hidden = self.encoder(batch, torch.cat([batch.masked_positions, batch.first_positions]))
        masked, first = hidden.split([len(batch.masked_positions), len(batch.first_positions)])
        pair_loss = _summed_loss(next_sentence_logits(self.model, first), batch.sequence_labels)
        return torch.stack([run(self._word_loss, masked, batch.masked_labels), pair_loss])

    def logits(self, batch: Batch) -> Tensor:
        """Over the vocabulary, at the masked positions."""
        return self._word_logits(self.encoder(batch, batch.masked_positions))[:, : self.model.config.vocab_size]

    def _loss_and_hits(self, batch: Batch) -> Tensor:
        """The summed masked-LM loss, and how many words and how many pairs are guessed right."""
        hidden = self.encoder(batch, torch.cat([batch.masked_positions, batch.first_positions]))
        masked, first = hidden.split([len(batch.masked_positions), len(batch.first_positions)])
        logits = self._word_logits(masked)
        word_hits = (logits.argmax(1) == batch.masked_labels).sum().float()
        pair_hits = torch.zeros_like(word_hits)
        if batch.sequence_labels is not None:
            pair_hits += (next_sentence_logits(self.model, first).argmax(1) == batch.sequence_labels).sum()
        return torch.stack([_summed_loss(logits, batch.masked_labels), word_hits, pair_hits])

    def _word_loss(self, hidden: Tensor, labels: Tensor) -> Tensor:
        decoder, execution = self.model.get_output_embeddings(), self.encoder.execution
        number_type = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else decoder.weight.dtype
        # In fp16 a gradient must be scaled before it is multiplied, and `WordLoss` does it after.
        is_plain = not (execution.compiler or execution.vocabulary_multiple > 1 or number_type == torch.float16)
        if is_plain and hidden.is_cpu and hidden.requires_grad and decoder.bias is not None:
            states = self.encoder.architecture.before_decoder(self.model, hidden)
            how = number_type, isinstance(decoder, OneDnnLinear)
            loss: Tensor = WordLoss.apply(states, decoder.weight, decoder.bias, labels, *how)  # type: ignore[no-untyped-call]
            return loss
        return _summed_loss(self._word_logits(hidden), labels)

    def _word_logits(self, hidden: Tensor) -> Tensor:
        """The vocabulary is padded here and not in the weights, with words whose probability is exactly zero."""
        decoder = self.model.get_output_embeddings()
        weight, bias = decoder.weight, decoder.bias
        states = self.encoder.architecture.before_decoder(self.model, hidden)
        if not (spare := -len(weight) % self.encoder.execution.vocabulary_multiple):
            return cast(Tensor, decoder(states))
        bias = pad(weight.new_zeros(len(weight)) if bias is None else bias, (0, spare), value=-torch.inf)
        return linear(states, pad(weight, (0, 0, 0, spare)), bias)


class Classifier(nn.Module):
    """Around any of transformers' sequence classifiers. Those that are none of our architectures run padded."""

    def __init__(self, model: Any, execution: Execution | None = None) -> None:
        super().__init__()
        self.model = model
        self.encoder = Encoder(model, execution or Execution()) if model.config.model_type in ARCHITECTURES else None
        self.train(model.training)

    def logits(self, batch: Batch) -> Tensor:
        if not (encoder := self.encoder):
            return self._padded_logits(batch)
        if encoder.architecture.pools_by_mean(self.model.config):
            pooled = torch.stack([sequence.mean(0) for sequence in encoder(batch, None).split(batch.lengths)])
        else:
            pooled = encoder(batch, batch.first_positions)
        return encoder.architecture.class_logits(self.model, pooled)

    def forward(self, batch: Batch) -> Tensor:
        batch = self._shaped(batch)
        logits, labels = self.logits(batch), batch.sequence_labels
        if labels is not None and labels.is_floating_point():
            loss = ((logits[:, 0].float() - labels).square() * (labels != IGNORED)).sum()
        else:
            loss = _summed_loss(logits, labels)
        return torch.stack([torch.zeros_like(loss), loss])

    def _shaped(self, batch: Batch) -> Batch:
        return self.encoder.execution.shaped(batch) if self.encoder else batch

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


class Tagger(Classifier):
    """Around a token classifier. The tagged positions take the place of the masked ones."""

    def logits(self, batch: Batch) -> Tensor:
        if not (encoder := self.encoder):
            rows = zip(self._padded_logits(batch), batch.lengths, strict=True)
            return torch.cat([row[:length] for row, length in rows])[batch.masked_positions]
        return encoder.architecture.tag_logits(self.model, encoder(batch, batch.masked_positions))

    def forward(self, batch: Batch) -> Tensor:
        batch = self._shaped(batch)
        loss = _summed_loss(self.logits(batch), batch.masked_labels)
        return torch.stack([loss, torch.zeros_like(loss)])


def _summed_loss(logits: Tensor, labels: Tensor | None) -> Tensor:
    assert labels is not None
    return cross_entropy(logits.float(), labels, ignore_index=IGNORED, reduction="sum")
