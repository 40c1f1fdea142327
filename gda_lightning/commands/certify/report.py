"""A certificate in words."""

from typing import Any

from gda_lightning.report.limit_text import describe_bound, label_lines, rounded_up
from gda_lightning.report.words import aligned, points
from gda_lightning.theory.results import caveat

Results = dict[str, Any]
PRIORS = {
    "theorem_1_renyi": "a generator fitted to all images",
    "theorem_5": "a generator fitted to all images",
    "data_free": "no images",
    "split": "a head fitted to the first part",
    "held_out": "none: that head itself is certified",
}


def _at_most(bound: float) -> str:
    return f"{rounded_up(bound):.1%}"


def _finite_class(results: Results, label: str) -> list[str]:
    tightest, kind = results["tightest"], "true" if results["data"] == "toy" else "test"
    lines = [
        f"That is Theorem 5, on {results['n']:,} points with KL {results['kl']:.3g}. The "
        f"{kind} error is {results['test_error']:.1%}.",
        *(f"  {x:<17}{describe_bound(y | {'label': label})}" for x, y in results["bounds"].items()),
        f"Tightest: {tightest['name']}, at {describe_bound(tightest | {'label': label})} after "
        "choosing it.",
    ]
    hint = "These are thresholds on brightness. model=frozen certifies a classifier of all classes."
    return lines + [hint] * (results["data"] != "toy")


def _balanced(results: Results, label: str) -> list[str]:
    if (limit := results.get("balanced_test_set_bound")) is None:
        return []
    least = max(0, 1 - rounded_up(limit))
    return [
        f"The stored classifier's balanced accuracy is at least {least:.1%} ({label}, on its own)."
    ]


def _heads(results: Results, label: str) -> list[str]:
    bounds, best = results["bounds"], results["tightest"]["name"]
    table = [["  Certificate", "On its own", "Test error", "Images", "Prior"]]
    for name, x in bounds.items():
        cells = describe_bound(x), f"{x['test_error']:.1%}", f"{x['n']:,}", PRIORS[name]
        table.append([f"  {name}", *cells])
    theorems = min(x["total"] for x in bounds.values() if x["epsilon"] is not None)
    outcome = "lose to" if theorems > bounds["data_free"]["total"] else "beat"
    return [
        f"That is {best}, after paying for the choice among these:",
        *aligned(table),
        f"The theorems for sample-dependent priors {outcome} the data-free prior here.",
        *_balanced(results, label),
    ]


def _stability(results: Results, label: str) -> list[str]:
    terms = results["bound"]["terms"]
    lines = [
        " + ".join(f"{name.replace('_', ' ')} {value:.3f}" for name, value in terms.items())
        + f", on the {results['n']:,} real training images, with beta {results['beta']:.2g}",
        f"test_error      {results['test_error']:.1%} (estimate). stability.png shows smaller mG.",
    ]
    hint = "The stability term falls as mG grows. Try 20 times the real images."
    return lines + [hint] * (results["m_G"] < 10 * results["n"])


def _split(results: Results, label: str) -> list[str]:
    lines = [
        f"test_set_bound  {_at_most(results['test_set_bound'])} ({label} on its own), for the "
        f"prior's mean network on the same {results['n']:,} images",
        f"test_error      {results['test_error']:.1%} (estimate), for the randomised classifier",
    ]
    if other := results["real_only"]:
        change = points(results["risk_bound"] - other["risk_bound"])
        lines.append(
            f"With mG=0       at most {_at_most(other['risk_bound'])}, test error "
            f"{other['test_error']:.1%}: synthetic data moved the limit by {change} points "
            f"({results['steps']:,} steps each, one seed)"
        )
    return lines + _balanced(results, label)


def certificate_lines(results: Results) -> list[str]:
    is_toy = "hypotheses" in results and results["data"] == "toy"
    label = results["bound"]["label"] if is_toy or results.get("evidence") else "estimate"
    by_route = {"split": _split, "stability": _stability, "sensitivity": _heads}
    details = _finite_class if "hypotheses" in results else by_route[results["route"]]
    fixed = results["route"] == "stability" or results.get("tightest", {}).get("name") == "held_out"
    return [
        f"With {100 * results['confidence']:g}% confidence this {'' if fixed else 'randomised '}"
        f"classifier's error is at most {_at_most(results['risk_bound'])} "
        f"{caveat(label, results['bound']['vacuous'])}.",
        *details(results, label),
        *([] if is_toy else label_lines(results.get("evidence"), "certify.declare")),
    ]
