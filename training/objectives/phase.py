"""One phase of pre-training: its settings, its batches and its held-out set."""

from dataclasses import dataclass

from bert_core.settings import Settings, TrainSettings
from corpus.samples.masking import Masker
from corpus.tokenizer.files import Vocabulary
from training.data.batch import Capacity, Step
from training.data.loader import MaskedSteps, SampleStream
from training.engine.ranks import Ranks
from training.jobs import PhaseData, schedules
from training.objectives.heldout import Heldout

SIZING_ROWS = 8192
LONGEST_CHECKPOINT_INTERVAL = 1000


@dataclass(frozen=True)
class Phase:
    number: int
    """From 0."""
    train: TrainSettings
    earlier_steps: int
    first_sample: int
    """A phase on the same shards as an earlier one reads on from where that one stopped."""
    stream: SampleStream
    masked_steps: MaskedSteps
    heldout: Heldout

    @property
    def last_step(self) -> int:
        return self.earlier_steps + self.train.steps

    @property
    def passes(self) -> float:
        return self.train.steps * self.train.batch_size / self.stream.rows

    def load_step(self, step: int) -> Step:
        size = self.train.batch_size
        return self.masked_steps(self.stream.take(self.first_sample + step * size, size))

    def saves_after(self, step: int) -> bool:
        return self._is_due(step, self.train.checkpoint_every or min(self._tenth, LONGEST_CHECKPOINT_INTERVAL))

    def checks_after(self, step: int) -> bool:
        """No checkpoint goes unchecked: its held-out loss tells whether it is sound, and which is the best."""
        return self.saves_after(step) or self._is_due(step, self.train.heldout_every or self._tenth)

    @property
    def _tenth(self) -> int:
        return max(1, self.train.steps // 10)

    def _is_due(self, step: int, every: int) -> bool:
        return step == self.last_step or (step - self.earlier_steps) % every == 0


def plan_phases(
    settings: Settings,
    all_data: list[PhaseData],
    vocabulary: Vocabulary,
    ranks: Ranks,
    room: Capacity,
    *,
    fixed_shapes: bool,
) -> list[Phase]:
    phases: list[Phase] = []
    for number, (train, data) in enumerate(zip(schedules(settings, all_data), all_data, strict=True)):
        stream = SampleStream(data.shards, train.seed)
        masked_steps = MaskedSteps(Masker.of(vocabulary, train), ranks, room)
        if fixed_shapes:
            masked_steps = masked_steps.in_fixed_shapes(stream.take(0, min(SIZING_ROWS, stream.rows)), train.batch_size)
        same_data = [phase.train for phase in phases if all_data[phase.number].shards == data.shards]
        phases.append(
            Phase(
                number=number,
                train=train,
                earlier_steps=phases[-1].last_step if phases else 0,
                first_sample=sum(earlier.steps * earlier.batch_size for earlier in same_data),
                stream=stream,
                masked_steps=masked_steps,
                heldout=Heldout(data.heldout, vocabulary, ranks, room),
            )
        )
    return phases
