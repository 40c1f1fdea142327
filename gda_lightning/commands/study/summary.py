"""A study's results in words and tables, for its last printed lines and for its report."""

from pathlib import Path
from typing import Any

from gda_lightning.commands.study.table2 import FINDINGS
from gda_lightning.commands.study.verdict import HELPS, HURTS
from gda_lightning.errors import counted
from gda_lightning.report import words
from gda_lightning.report.operating_text import headline
from gda_lightning.report.words import aligned, duration, interval, metric, points, title

Results = dict[str, Any]  # This is what results.json holds.
Row = dict[str, Any]  # This is one arm or trial in it.
KEY_NAMES = {
    "optim.weight_decay": "weight decay",
    "optim.lr": "lr",
    "model.penalty": "penalty",
    "model.width": "width",
    "model.size": "resolution",
    "model.stride": "stride",
    "model.views": "views",
    "real_fraction": "real fraction",
    "finish_on_real": "finish on real",
    "mG": "m_G",
    "data.share": "fraction of labels",
}
MIXING_NAMES = {"weighted": "at the chosen weight", "proportional": "mixed at m_S:m_G"}
WEAK_RECALL = 0.1  # A class is weak if its recall is this far below the mean.
MIN_GAIN_WORTH_MORE_IMAGES = 0.01
MAX_BASELINES_PRINTED = 3


def is_grid(results: Results) -> bool:
    return results["study"]["protocol"] == "grid"


def _training_words(results: Results, row: Row) -> list[str]:
    """Return a few words for the arm's model, its augmentation and each further key."""
    parts = [row["model"]]
    # A model that takes no steps is not augmented either.
    if any(arm["steps"] for arm in results["arms"] if arm["model"] == row["model"]):
        parts.append(f"augment={row['augment']}")
    for key, value in row.get("overrides", {}).items():
        name = KEY_NAMES.get(key) or key.removeprefix("augment.").removeprefix("generator.")
        if isinstance(value, bool):
            parts.append(name if value else f"no {name}")
        else:
            parts.append(f"{name} {value}")
    return parts


def grid_recipe(results: Results, row: Row) -> str:
    """Name the arm's model, augmentation and further keys, as far as the grid varies them."""
    parts = []
    if len({arm["model"] for arm in results["arms"]}) > 1:
        parts.append(row["model"])
    if len({arm["augment"] for arm in results["arms"]}) > 1:
        parts.append(f"augment={row['augment']}")
    return ", ".join(parts + [f"{key}={x}" for key, x in row.get("overrides", {}).items()])


def arm_name(results: Results, row: Row) -> str:
    """Name an arm. A tuned study's synthetic arm shows how it differs from the best baseline."""
    if is_grid(results):
        details = grid_recipe(results, row)
    elif not row["m_G"]:
        return ", ".join(_training_words(results, row))
    else:
        shared = _training_words(results, results["baseline"]["best"])
        details = ", ".join(word for word in _training_words(results, row) if word not in shared)
    name = f"{row['m_G']:,} from {row['generator']}" if row["m_G"] else "real only"
    return f"{name} ({details})" if details else name


def design_sentence(results: Results) -> str:
    validation = results["validation"]
    images, folds, repeats = validation["images"], validation["folds"], validation["repeats"]
    groups = f" in {validation['groups']:,} groups" if validation["groups"] else ""
    if folds > 1:
        split = f"{images:,} images{groups} in {folds} folds"
    else:
        split = f"{results['m_S']:,} training and {images:,} validation images{groups}"
    count = counted(repeats, "repeat" if folds > 1 else "seed")
    at_most = "up to " if repeats > 1 and not is_grid(results) else ""
    return f"{split}, {at_most}{count}; judged by {title(results)}"


def deploy_sentence(results: Results) -> str:
    chosen = results["deployed"]
    steps = f" for {counted(chosen['steps'], 'step')}" if chosen["steps"] else ""
    synthetic, real_fraction = "alone", chosen["real_fraction"]
    if real_fraction == 1:
        synthetic = f"alone, since cross-validation gave {chosen['generator']} no weight"
    elif chosen["m_G"]:
        weight = f", which carry {1 - real_fraction:.0%} of the weight" if real_fraction else ""
        synthetic = f"and {chosen['m_G']:,} from {chosen['generator']}{weight}"
    lowered = ", ".join(f"{KEY_NAMES.get(key, key)} {x:,}" for key, x in chosen["reduced"].items())
    return (
        f"{chosen['network']}, {chosen['how_trained']}{steps}, on {chosen['images']:,} real "
        f"images {synthetic}." + (f" For want of time it is cut to {lowered}." if lowered else "")
    )


def score_sentence(results: Results) -> str:
    chosen = results["deployed"]
    if point := chosen.get("operating"):
        return headline(point)
    figures = chosen["score"], chosen["score_low"], chosen["score_high"]
    return words.score_sentence(*figures, title(results), chosen["test"])


def _helps_sentence(results: Results) -> str:
    gain, chosen = results["overall_gain"], results["recommendation"]
    baselines = len(results["baseline"]["tried"])
    beaten = "the baseline" if baselines == 1 else f"the best of {baselines} baselines"
    doubt = "" if chosen["gain_low"] > 0 else ", which do not settle it"
    key = f"test_{metric(results)}"
    return (
        f"Synthetic data helps: {arm_name(results, chosen)} beat {beaten} by "
        f"{points(gain['gain'])} points ({interval(gain)}). On the test images alone{doubt}, its "
        f"trials reach {chosen[key]:.1%} against {chosen['baseline_' + key]:.1%}, "
        f"{points(chosen['gain'])} (95% interval {interval(chosen)})."
    )


def verdict_sentence(results: Results) -> str:
    if not results["study"]["verdict"]:
        return "No verdict: this study only tabulates."
    if results["verdict"] is None:
        return "No verdict: too few trials finished."
    if results["verdict"] == HELPS:
        return _helps_sentence(results)
    gain, is_deployed = results["overall_gain"], results["recommendation"]["m_G"] > 0
    leader = (
        f"the best arm, {arm_name(results, results['leader'])}, gave {points(gain['gain'])} points "
        f"({interval(gain)}) over the best baseline"
    )
    chosen = " It is deployed as the better bet, a choice that the test images had no part in."
    if results["verdict"] == HURTS:
        return f"Synthetic data hurts here: {leader}.{chosen if is_deployed else ''}"
    if gain["gain_low"] > 0:
        but = "did not beat every other" if is_deployed else "not on the validation images alone"
        leader += f", but {but}"
    limit = 100 * max(0, results["rules_out"])
    return (
        f"No clear effect: {leader}. That rules out a gain above {limit:.1f} points from that arm, "
        f"and says nothing of untried ones.{chosen if is_deployed else ''}"
    )


def _more_labels_sentences(results: Results) -> list[str]:
    curve = results["more_labels"]
    if not curve:
        return []
    sentences = [
        f"Twice the labels ({2 * curve['images']:,} images) would add about "
        f"{100 * curve['gain']:.1f} points (estimate, {100 * curve['gain_low']:.1f} to "
        f"{100 * curve['gain_high']:.1f})."
    ]
    if results["verdict"] == HELPS and curve["synthetic_is_worth"]:
        sentences.append(
            f"The synthetic images are worth about {curve['synthetic_is_worth']:,} real ones on "
            f"top of {results['m_S']:,} (estimate)."
        )
    elif results["verdict"] == HELPS:
        sentences.append("The synthetic images give more than the learning curve can predict.")
    return sentences


def next_steps(results: Results) -> list[str]:
    """Return advice on what would improve the classifier, or settle the verdict."""
    steps = _more_labels_sentences(results)
    if results["deployed"] and results["per_class"]:
        classes = results["per_class"]["rows"]
        weakest = min(classes, key=lambda row: row["recall"])
        if weakest["recall"] < sum(row["recall"] for row in classes) / len(classes) - WEAK_RECALL:
            steps.append(
                f"Label '{weakest['class']}' first: its recall is {weakest['recall']:.0%} on "
                f"{counted(weakest['n'], 'validation image')}."
            )
    if results["verdict"] not in (None, HELPS) and not results["tried_outside_information"]:
        steps.append(
            "These generators know only your own images. New information can come from images "
            "made elsewhere (generator=pool), a pretrained model (generator=diffusers) or masks "
            "(generator=paste)."
        )
    needed = results["to_settle"]
    is_worth_settling = needed and needed["gain"] >= MIN_GAIN_WORTH_MORE_IMAGES
    if is_worth_settling and results["overall_gain"]["gain"] > 0:
        steps.append(
            f"About {needed['validation_images']:,} held-out images and study.seeds="
            f"{needed['seeds']} would detect a gain of {100 * needed['gain']:.1f} points "
            f"{needed['power']:.0%} of the time."
        )
    if any(entry["cause"] == "time" for entry in results["left_out"]):
        steps.append("The same command with more study.minutes runs what was left out.")
    return steps


def _table_row(results: Results, row: Row, score: float) -> list[str]:
    gain = ["", ""] if row["gain"] is None else [points(row["gain"]), interval(row)]
    counts = f"{row['steps']:,}", str(row["seeds"])
    return [arm_name(results, row), *counts, f"{100 * score:.1f}", *gain]


def baseline_table(results: Results) -> list[list[str]]:
    """Return a header and a row for each baseline, with the leading arm's gain over it."""
    columns = ["Steps", "Repeats", "Validation %", "Best arm's gain", "Interval"]
    rows = [_table_row(results, row, row["score"]) for row in results["baseline"]["tried"]]
    return [["Real images alone", *columns], *rows]


def synthetic_table(results: Results) -> list[list[str]]:
    """Return a header and a row for each synthetic arm of a tuned study."""
    key = f"validation_{metric(results)}"
    rows = [_table_row(results, row, row[key]) for row in results["arms"] if row["m_G"]]
    return [
        ["With synthetic images", "Steps", "Repeats", "Validation %", "Gain", "Interval"],
        *rows,
    ]


def amounts_table(results: Results) -> list[list[str]]:
    """Return a header, and a row of gains for each way of mixing. It is empty without a curve."""
    amounts = [row for row in results["amounts"] if row["m_G"]]
    sizes = list(dict.fromkeys(row["m_G"] for row in amounts))
    table = [["Gain by m_G (estimates)", *(f"{size:,}" for size in sizes)]]
    for mixing, name in MIXING_NAMES.items():
        if gains := {x["m_G"]: points(x["gain"]) for x in amounts if x["mixing"] == mixing}:
            table.append([name, *(gains.get(size, "") for size in sizes)])
    return table if len(amounts) > 1 else []


def shown_split(results: Results) -> str:
    """Return the split whose scores a grid shows. Test scores could steer a choice of arm."""
    return "validation" if results["study"]["verdict"] else "test"


def grid_table(results: Results) -> list[list[str]]:
    """Return a header and a row for each arm of a grid."""
    split = shown_split(results)
    key = f"{split}_{metric(results)}"
    table = [["Arm", "Steps", f"{split.title()} % ± sd", "Validation gain", "Interval"]]
    for row in results["arms"]:
        is_compared, sd = row["gain"] is not None, row[f"{key}_sd"]
        table.append(
            [
                arm_name(results, row),
                f"{row['steps']:,}",
                f"{100 * row[key]:.1f}" + ("" if sd is None else f" ± {100 * sd:.1f}"),
                points(row["gain"]) if is_compared else "",
                interval(row) if is_compared and row["seeds"] > 1 else "",
            ]
        )
    return table


def findings_table(results: Results) -> list[list[str]]:
    """Return a header, and a row for each generator and budget under each of Table 2's findings."""
    answers = {True: "yes", False: "no", None: "unsettled"}
    table = [["The paper's finding", "Mean test gain", "95% interval", "Appears"]]
    for finding in FINDINGS:
        curves = [curve for curve in results.get("table2", ()) if curve["finding"] == finding]
        table += [[finding, "", "", ""]] * bool(curves)
        for curve in curves:
            figures = points(curve["gain"]), interval(curve), answers[curve["appears"]]
            table.append([f"  {curve['generator']}, {curve['recipe']}", *figures])
    return table if len(table) > 1 else []


def _data_name(results: Results) -> str:
    return "Your images" if results["data"] == "files" else results["data"]


def _training_budget(results: Results) -> str:
    seeds = counted(results["study"]["seeds"], "seed")
    if results["study"]["budget"] == "epochs":
        return f"equal epochs as in the paper, so more steps for a larger m_G; {seeds}"
    if results["study"]["budget"] == "given":
        return f"each arm's own steps or epochs, {seeds}"
    steps = {trial["steps"] for trial in results["cells"]}
    if not any(steps):
        return seeds
    if len(steps) > 1:
        return f"equal steps within each comparison, {seeds}"
    return f"equal steps ({steps.pop():,}), {seeds}"


def _grid_lines(results: Results) -> list[str]:
    lines = [f"{_data_name(results)}, {results['m_S']:,} real images, {_training_budget(results)}"]
    if metric(results) != "accuracy":
        lines.append(f"Judged by {title(results)}.")
    findings = findings_table(results)
    return lines + aligned(grid_table(results)) + (["", *aligned(findings)] if findings else [])


def _left_out_lines(left_out: list[Row], ran: list[Row]) -> tuple[list[str], int]:
    """Return a line for each model or generator that never ran, and count the other entries."""
    lines, others = {}, 0
    for entry in left_out:
        never_ran = [
            f"{group}={entry[group]}"
            for group in ("model", "generator")
            if entry[group] and all(row[group] != entry[group] for row in ran)
        ]
        if never_ran:
            lines[never_ran[0]] = f"Left out: {never_ran[0]}, as {entry['why'].rstrip('.')}."
        else:
            others += 1
    return list(lines.values()), others


def _tuned_lines(results: Results) -> list[str]:
    lines = [f"{_data_name(results)}: {design_sentence(results)}"]
    if results["baseline"]:
        # The gain over each baseline is left to the report.
        header, *baselines = ([*row[:4], "", ""] for row in baseline_table(results))
        table = aligned([header, *baselines[:MAX_BASELINES_PRINTED], *synthetic_table(results)])
        if len(baselines) > MAX_BASELINES_PRINTED:
            more = f"and {len(baselines) - MAX_BASELINES_PRINTED} more"
            table.insert(1 + MAX_BASELINES_PRINTED, more)
        lines += table
    if amounts := amounts_table(results):
        lines += aligned(amounts)
    left_out, others = _left_out_lines(results["left_out"], results["arms"])
    if others:
        left_out.append(f"Left out or cut short: {counted(others, 'arm')}, listed in the report.")
    return lines + left_out


def _dry_run_lines(results: Results) -> list[str]:
    trials, seconds = results["cells"], results["estimated_seconds"]
    rows = [
        [x["run"], f"{x['steps']:,}", "finished" if x["finished"] else "to run"] for x in trials
    ]
    lines = aligned([["Trial", "Steps", "State"], *rows])
    lines += _left_out_lines(results["left_out"], trials)[0]
    if results["protocol"] == "tuned":
        lines.append("The scores will steer the search. This is its course if synthetic data wins.")
    if seconds is None:
        lines.append("The trials run on GPUs, so only a dry run on a GPU node can time them.")
    time = "an unknown time" if seconds is None else duration(seconds)
    workers, megabytes = counted(results["workers"], "worker"), results["estimated_bytes"] / 1e6
    estimate = f"Estimate: {time} on {workers}, and {megabytes:,.0f} MB of disk."
    return [*lines, f"{counted(len(trials), 'trial')}. {estimate}"]


def _answer_lines(results: Results) -> list[str]:
    rows = []
    if results["deployed"]:
        rows += [("Deploy", deploy_sentence(results)), ("How good", score_sentence(results))]
    rows.append(("Verdict", verdict_sentence(results)))
    rows += [("" if index else "Next", step) for index, step in enumerate(next_steps(results))]
    return [f"{heading:11}{text}" for heading, text in rows]


def summary(results: Results, place: Path) -> list[str]:
    """Return the lines that end the command."""
    if results.get("dry_run"):
        return _dry_run_lines(results)
    lines = _grid_lines(results) if is_grid(results) else _tuned_lines(results)
    lines += [f"Warning: {warning}" for warning in results["warnings"]]
    lines += [f"Failed: {trial['run']}: {trial['error']}" for trial in results["failed"]]
    if results["test_halved"]:
        lines.append("Half of the test set stands in for validation; the other half reports.")
    if results["recommendation"]:
        lines.append(f"To train it: {results['recommendation']['command']}")
    return [*lines, "", *_answer_lines(results), f"Report: {place}/report.html"]
