"""The lines that end `gda certify`, which state the certificate and what it rests on."""

from pathlib import Path
from typing import Any

from gda_lightning.report.limit_text import describe_bound, label_lines, rounded_up
from gda_lightning.report.words import aligned, points
from gda_lightning.theory.results import caveat

Results = dict[str, Any]
PRIOR_DESCRIPTIONS = {
    "theorem_1_renyi": "a generator fitted to all images",
    "theorem_5": "a generator fitted to all images",
    "data_free": "no images",
    "split": "a head fitted to the first part",
    "held_out": "none: that head itself is certified",
}
# With fewer synthetic images than this for each real one, the stability term dominates.
MIN_SYNTHETIC_PER_REAL = 10


def _percent_rounded_up(bound: float) -> str:
    return f"{rounded_up(bound):.1%}"


def _finite_class_lines(results: Results, label: str) -> list[str]:
    is_toy = results["data"] == "toy"
    lines = [
        f"That is Theorem 5, on {results['n']:,} points with KL {results['kl']:.3g}. The "
        f"{'true' if is_toy else 'test'} error is {results['test_error']:.1%}."
    ]
    for name, bound in results["bounds"].items():
        lines.append(f"  {name:<17}{describe_bound(bound | {'label': label})}")
    tightest = results["tightest"] | {"label": label}
    lines.append(f"Tightest: {tightest['name']}, at {describe_bound(tightest)} after choosing it.")
    if not is_toy:
        lines.append(
            "These are thresholds on brightness. model=frozen certifies a classifier of all "
            "classes."
        )
    return lines


def _balanced_accuracy_lines(results: Results, label: str) -> list[str]:
    error_bound = results.get("balanced_test_set_bound")
    if error_bound is None:
        return []
    accuracy = max(0, 1 - rounded_up(error_bound))
    return [
        f"The stored classifier's balanced accuracy is at least {accuracy:.1%} "
        f"({label}, on its own)."
    ]


def _head_lines(results: Results, label: str) -> list[str]:
    bounds = results["bounds"]
    table = [["  Certificate", "On its own", "Test error", "Images", "Prior"]]
    for name, bound in bounds.items():
        figures = describe_bound(bound), f"{bound['test_error']:.1%}", f"{bound['n']:,}"
        table.append([f"  {name}", *figures, PRIOR_DESCRIPTIONS[name]])
    best_theorem = min(x["total"] for x in bounds.values() if x["epsilon"] is not None)
    outcome = "lose to" if best_theorem > bounds["data_free"]["total"] else "beat"
    return [
        f"That is {results['tightest']['name']}, corrected for choosing it among these:",
        *aligned(table),
        f"The theorems for sample-dependent priors {outcome} the data-free prior here.",
        *_balanced_accuracy_lines(results, label),
    ]


def _stability_lines(results: Results) -> list[str]:
    terms = results["bound"]["terms"]
    total = " + ".join(f"{name.replace('_', ' ')} {value:.3f}" for name, value in terms.items())
    lines = [
        f"{total}, on the {results['n']:,} real training images, with beta {results['beta']:.2g}",
        f"test_error      {results['test_error']:.1%} (estimate). stability.png shows smaller mG.",
    ]
    if results["m_G"] < MIN_SYNTHETIC_PER_REAL * results["n"]:
        lines.append("The stability term falls as mG grows. Try 20 times the real images.")
    return lines


def _split_lines(results: Results, label: str) -> list[str]:
    lines = [
        f"test_set_bound  {_percent_rounded_up(results['test_set_bound'])} ({label} on its own), "
        f"for the prior's mean network on the same {results['n']:,} images",
        f"test_error      {results['test_error']:.1%} (estimate), for the randomised classifier",
    ]
    if real_only := results["real_only"]:
        change = points(results["risk_bound"] - real_only["risk_bound"])
        lines.append(
            f"With mG=0       at most {_percent_rounded_up(real_only['risk_bound'])} on "
            f"{real_only['n']:,} images, test error {real_only['test_error']:.1%}: synthetic data "
            f"moved the limit by {change} points (equal steps, one seed)"
        )
    return lines + _balanced_accuracy_lines(results, label)


def _detail_lines(results: Results, label: str) -> list[str]:
    if results["route"] == "split":
        return _split_lines(results, label)
    if results["route"] == "stability":
        return _stability_lines(results)
    if "hypotheses" in results:
        return _finite_class_lines(results, label)
    return _head_lines(results, label)


def _is_randomised(results: Results) -> bool:
    return results["route"] != "stability" and results.get("tightest", {}).get("name") != "held_out"


def summary(results: Results, place: Path) -> list[str]:
    is_toy = "hypotheses" in results and results["data"] == "toy"
    evidence = results.get("evidence")
    label = results["bound"]["label"] if is_toy or evidence else "estimate"
    classifier = "randomised classifier" if _is_randomised(results) else "classifier"
    data = "your images" if results["data"] == "files" else results["data"]
    return [
        f"With {100 * results['confidence']:g}% confidence this {classifier}'s error is at most "
        f"{_percent_rounded_up(results['risk_bound'])} "
        f"{caveat(label, results['bound']['vacuous'])}.",
        *_detail_lines(results, label),
        *([] if is_toy else label_lines(evidence, "certify.declare")),
        f"Certified on {data} by route={results['route']}: {place}",
    ]
