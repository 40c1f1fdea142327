"""How much synthetic data? The deployed arm at smaller m_G, mixed in two ways."""

from dataclasses import dataclass, field
from statistics import fmean

from gda_lightning.commands.study.arms import Arm
from gda_lightning.commands.study.evaluator import TrialEvaluator
from gda_lightning.commands.study.intervals import REPORTED_TAIL, Interval
from gda_lightning.store.results import INLINE

SMALLER_BY = (1, 64, 8)  # They are in the order in which they run, should the time run out.
WEIGHTED = "weighted"
PROPORTIONAL = "proportional"


@dataclass(frozen=True)
class Amount:
    """One point of the curve, from the validation and test images together.

    Attributes:
        mixing: PROPORTIONAL to m_S and m_G as in the paper, or WEIGHTED as the deployed arm is.
        gain: The gain over the best baseline, with a 95% interval.
        divergence: The part of the measured gap that the generator's distance causes.
        mixed: The part that comes from having finitely many images.
    """

    m_G: int
    mixing: str
    score: float
    gain: Interval = field(metadata=INLINE)
    divergence: float | None
    mixed: float | None


def arms_by_amount(evaluator: TrialEvaluator, chosen: Arm) -> list[tuple[str, Arm]]:
    """Return the arms of the curve, with the mixing of each."""
    plan = evaluator.plan
    settings = plan.settings_of(chosen)
    is_weighted = chosen in evaluator.board.self_weighted or settings.real_fraction is not None
    classes, arms = len(plan.inputs.data.classes), []
    for size in dict.fromkeys(max(chosen.m_G // x, min(classes, chosen.m_G)) for x in SMALLER_BY):
        arm = chosen._replace(m_G=size)
        if is_weighted:
            fraction = float(f"{plan.m_S / (plan.m_S + size):.3g}")
            arms += [(WEIGHTED, arm), (PROPORTIONAL, arm.with_keys({"real_fraction": fraction}))]
        else:
            arms.append((PROPORTIONAL, arm))
    return arms


def measured_amounts(
    evaluator: TrialEvaluator, arms: list[tuple[str, Arm]], baseline: Arm
) -> list[Amount]:
    """Return a point for each arm that has run, after one for the baseline."""
    evidence, amounts = evaluator.evidence, []
    for mixing, arm in [(PROPORTIONAL, baseline), *arms] if arms else []:
        if not (runs := evaluator.results_of(arm)):
            continue
        parts = [[run["gap"][name] for run in runs] for name in ("divergence", "mixed")]
        divergence, mixed = (None if None in values else fmean(values) for values in parts)
        gain = evidence.gain(arm, baseline).interval(REPORTED_TAIL) if arm.m_G else Interval()
        score = evidence.score(arm, baseline)
        amounts.append(Amount(arm.m_G, mixing, score, gain, divergence, mixed))
    return sorted(amounts, key=lambda amount: amount.m_G)
