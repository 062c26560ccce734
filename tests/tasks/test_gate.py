import pytest

from bert_core.settings import PromotionSettings
from tasks.gate import compare_losses, compare_scores


@pytest.mark.parametrize(("loss", "passes"), [(1.9, True), (2.02, True), (2.03, False), (float("nan"), False)])
def test_the_loss_may_be_one_percent_higher(loss, passes):
    assert compare_losses("loss", loss, 2.0, PromotionSettings()).passes == passes


@pytest.mark.parametrize(
    ("candidate", "promoted", "limit", "passes"),
    [
        ([0.77, 0.77, 0.77], [0.8, 0.8, 0.8], 0.78, False),
        ([0.74, 0.77, 0.80], [0.77, 0.8, 0.83], 0.751, True),
        ([0.70, 0.73, 0.76], [0.77, 0.8, 0.83], 0.751, False),
        ([0.88, 0.748, 0.748], [0.87, 0.88, 0.89], 0.854, False),
        ([0.75], [0.8], 0.743, True),
    ],
)
def test_a_score_may_fall_by_as_much_as_the_seeds_explain(candidate, promoted, limit, passes):
    sides = (
        {"floor": {"accuracy": 0, "f1": 0}, "seeds": [{"accuracy": score, "f1": score} for score in seeds]}
        for seeds in (candidate, promoted)
    )
    found = compare_scores("mrpc", *sides, PromotionSettings())
    assert (found.limit, found.passes) == (pytest.approx(limit, abs=1e-3), passes)
