"""The few lines that end a command."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from gda_lightning.commands.certify.report import certificate_lines
from gda_lightning.commands.inspect.report import inspection_lines
from gda_lightning.engine.console import log
from gda_lightning.report.limit_text import describe_bound, limit_lines
from gda_lightning.report.score_text import detail_lines, headline, score_lines
from gda_lightning.store.results import Finished
from gda_lightning.theory.results import caveat

MOST_ROWS = 24


def _quality(results: dict[str, Any]) -> list[str]:
    quality = results["quality"]
    figures = [
        f"{name} {quality[key]:{style}}"
        for key, name, style in (
            ("kid", "KID", ".3f"),
            ("precision", "precision", ".2f"),
            ("recall", "recall", ".2f"),
            ("tv_lower", "TV at least", ".2f"),
            ("copy_rate", "copies", ".0%"),
        )
        if quality[key] is not None
    ]
    origin = ", model-labelled" if results["provenance"]["model_labelled"] else ""
    if results["provenance"].get("saw_outside_data"):
        origin += "; the generator saw outside data"
    return [f"Samples      {', '.join(figures)} ({quality['features']} features{origin})"]


def _train(results: dict[str, Any]) -> list[str]:
    gap, bound = results["gap"], results["bound"]
    parts = ""
    if results["m_G"] and gap["mixed"] is not None:
        parts = f" = divergence {gap['divergence']:.3f} + mixed {gap['mixed']:.3f}"
    lines = [
        *score_lines(results),
        f"Gap          {gap['gap']:.3f} ± {gap['se']:.3f}{parts} (estimate)",
        *limit_lines(results),
        f"Theorem 3.1  {describe_bound(bound)}, mostly its {bound['dominant']} term",
    ]
    worst = [name for name, x in bound["inputs"].items() if x["source"].startswith("not measured")]
    if worst:
        lines[-1] += f"; {', '.join(worst)} unmeasured, so at the worst case 1"
    if stability := results["stability"]:
        lines.append(
            f"Stability    one swap changes the loss on {stability['disagreement']:.1%} of "
            f"held-out images, another seed on {stability['seed_disagreement']:.1%} (estimates)"
        )
    return lines + (_quality(results) if results["quality"] else [])


def _simulate(results: dict[str, Any]) -> list[str]:
    rows = [row for row in results["rows"] if row["panel"] in ("gamma", "grid")]
    lines = [f"{'d':>5} {'m_S':>7} {'gamma':>7} {'|gap| (estimate)':>18} {'risk':>9}  prediction"]
    lines += [
        f"{row['d']:>5} {row['m_S']:>7} {row['gamma']:>7g} {row['gap']:>9.4f} ± {row['se']:.4f} "
        f"{row['risk']:>9.4f}  {row['prediction']:.3g} "
        f"{caveat(row['prediction_label'], row['prediction_vacuous'])}"
        for row in rows[:MOST_ROWS]
    ]
    return lines


def _finished(results: dict[str, Any], place: Path) -> str:
    synthetic = f"{results['m_G']:,} from {results['generator']}" if results["m_G"] else "none"
    what = f"{results['data']} ({results['m_S']:,} real images, synthetic: {synthetic})"
    return f"Finished {what}: {place}"


def of_train(results: dict[str, Any], place: Path) -> list[str]:
    return [*_train(results), _finished(results, place)]


def of_sample(results: dict[str, Any], place: Path) -> list[str]:
    return [*_quality(results), _finished(results, place)]


def of_certify(results: dict[str, Any], place: Path) -> list[str]:
    return [
        *certificate_lines(results),
        f"Finished {results['data']} (route {results['route']}): {place}",
    ]


def of_simulate(results: dict[str, Any], place: Path) -> list[str]:
    return [*_simulate(results), f"Finished {len(results['rows'])} points: {place}"]


def of_predict(results: dict[str, Any], place: Path) -> list[str]:
    lines = []
    if scores := results.get("scores"):
        lines = [headline(results["metric"], {"labelled": scores})]
        lines += detail_lines("Labelled", scores, results["classes"])
    if not results.get("calibrated"):
        lines.append("The probabilities are not calibrated, as the run stored no temperature.")
    return [*lines, f"Labelled {results['images']:,} image(s): {place / 'predictions.csv'}"]


def of_export(results: dict[str, Any], place: Path) -> list[str]:
    channels, span = results["preparation"]["shape"][2], results["preparation"]["range"]
    lines = [
        f"It takes uint8 images (N, H, W, {channels}) of any size, and gives the probabilities of "
        f"{len(results['classes'])} classes, whose names are in its metadata."
    ]
    if span:
        lines.append(f"Scale deep images first, so that {span[0]:g} is 0 and {span[1]:g} is 255.")
    return [*lines, f"Exported: {place / 'model.onnx'}"]


def of_inspect(results: dict[str, Any], place: Path) -> list[str]:
    return [*inspection_lines(results), f"As the network will see them: {place / 'classes.png'}"]


def show(summary: Callable[[dict[str, Any], Path], list[str]], finished: Finished) -> None:
    out, here = finished.folder, Path.cwd()
    place = out.relative_to(here) if out.is_relative_to(here) else out
    log.info("%s", "\n".join(summary(finished.results, place)))
