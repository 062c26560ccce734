"""Pauses and checkpoints by time, on a clock that the tests move."""

from dataclasses import dataclass, field

import pytest
import torch

from tests.support.prepared import train_job
from tests.support.training import CPU, changed, interrupt, metrics, pausing, train, weights
from training.engine import interruptions
from training.engine.interruptions import InterruptionPoller
from training.engine.ranks import Ranks


@dataclass(frozen=True)
class FirstOfTwo(Ranks):
    """The other rank has nothing to add to a sum."""

    size: int = 2
    sums: list = field(default_factory=list)

    def sum(self, values):
        self.sums.append(values)
        return values


@pytest.fixture
def step(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(interruptions, "monotonic", lambda: now[0])

    def take(poller, seconds):
        now[0] += seconds
        return poller.after_step()

    return take


@pytest.mark.parametrize(("seconds", "most_steps", "most_sums"), [(30, 1, 1000), (0.3, 3, 340), (0.01, 100, 20)])
def test_several_ranks_notice_a_pause_within_a_second_or_a_step_and_seldom_wait(step, seconds, most_steps, most_sums):
    poller = InterruptionPoller(ranks := FirstOfTwo(CPU))
    for _ in range(1000):
        assert step(poller, seconds) is None
        poller.note_checkpoint()
    assert len(ranks.sums) <= most_sums
    with pausing():
        assert "pause" in [step(poller, seconds) for _ in range(most_steps)]


def test_one_rank_notices_a_pause_at_once_and_reads_nothing_from_its_device(step):
    poller = InterruptionPoller(Ranks(torch.device("meta")))
    assert not any(step(poller, 0.01) for _ in range(50))
    with pausing():
        assert step(poller, 0.01) == "pause"


def test_a_checkpoint_is_due_a_quarter_of_an_hour_after_the_last(step):
    poller = InterruptionPoller(FirstOfTwo(CPU))
    assert [step(poller, 400) for _ in range(3)] == [None, None, "checkpoint"]
    poller.note_checkpoint()
    assert step(poller, 400) is None


def test_checkpoints_by_time_are_resumed_from_and_change_no_result(tmp_path, monkeypatch):
    plain = train_job(tmp_path, "train.steps=8", "train.checkpoint_every=8", "train.heldout_every=4", documents=20)
    train(plain)
    monkeypatch.setattr(interruptions, "CHECKPOINT_SECONDS", 0)
    interrupt(timed := changed(plain, "timed"), 7)
    assert train(timed)["resumed_from_step"] == 6
    assert [row["step"] for row in metrics(timed)["curve"]] == [0, 4, 8]
    assert metrics(timed)["best_step"] == 8
    torch.testing.assert_close(weights(timed), weights(plain), rtol=0, atol=0)
