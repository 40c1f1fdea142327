"""A tuned study's answer in words: what to deploy, how good it is, and what to do next."""

from typing import Any

from gda_lightning.report.words import aligned, interval, metric, points, title

Row = dict[str, Any]
SHORT_NAMES = {"optim.weight_decay": "decay", "optim.lr": "lr", "model.penalty": "penalty"}
SHORT_NAMES |= {"data.share": "share", "model.width": "width", "model.size": "size"}
KINDS = {"frozen": "frozen, under a linear head", "timm": "fine-tuned"}
GROUPS = ("model", "generator")
WEAK_RECALL, MOST_BASELINES_PRINTED = 0.1, 3  # A class is weak if so far below the mean recall.


def _keys(row: Row) -> list[str]:
    found = []
    for name, value in row.get("overrides", {}).items():
        word = SHORT_NAMES.get(name) or name.removeprefix("augment.").removeprefix("generator.")
        found.append(
            f"{'' if value else 'no '}{word}" if isinstance(value, bool) else f"{word} {value}"
        )
    return found


def baseline_name(row: Row) -> str:
    augment = [] if row["model"] == "frozen" else [f"augment={row['augment']}"]
    return ", ".join([row["model"], *augment, *_keys(row)])


def arm_name(results: Row, row: Row) -> str:
    """A synthetic arm is told by how it differs from the best baseline."""
    if not row["m_G"]:
        return baseline_name(row)
    usual = baseline_name(results["baseline"]["best"]).split(", ")
    own = ", ".join(word for word in baseline_name(row).split(", ") if word not in usual)
    return f"{row['m_G']:,} from {row['generator']}" + (f" ({own})" if own else "")


def design(results: Row) -> str:
    found, images = results["validation"], f"{results['validation']['images']:,}"
    groups = f" in {found['groups']:,} groups" if found["groups"] else ""
    if found["folds"] > 1:
        how = (
            f"{images} images{groups} in {found['folds']} folds, up to {found['repeats']} repeat(s)"
        )
    else:
        how = f"{results['m_S']:,} training and {images} validation images{groups}"
        how += f", up to {found['repeats']} seed(s)"
    return f"{how}; judged by {title(results)}"


def deploy(results: Row) -> str:
    chosen = results["deployed"]
    kind = KINDS.get(
        chosen["model"], "trained from scratch" if "resnet" in chosen["model"] else "trained"
    )
    steps = f" for {chosen['steps']:,} steps" if chosen["steps"] > 1 else ""
    synthetic = f"and {chosen['m_G']:,} from {chosen['generator']}" if chosen["m_G"] else "alone"
    return f"{chosen['network']}, {kind}{steps}, on {chosen['images']:,} real images {synthetic}."


def how_good(results: Row) -> str:
    chosen = results["deployed"]
    return (
        f"{chosen['score']:.1%} {title(results)} on {chosen['test']['n']:,} test images (95% "
        f"interval {100 * chosen['score_low']:.1f} to {100 * chosen['score_high']:.1f})."
    )


def _helps(results: Row) -> str:
    gain, chosen = results["validation_gain"], results["recommendation"]
    doubt = "" if chosen["gain_low"] > 0 else ", which do not confirm it"
    key = f"test_{metric(results)}"
    return (
        f"Synthetic data helps: {arm_name(results, chosen)} beat all "
        f"{len(results['baseline']['tried'])} baseline(s), the best by {points(gain['gain'])} "
        f"points ({interval(gain)}). On the test images{doubt}, its runs reach {chosen[key]:.1%} "
        f"against {chosen['baseline_' + key]:.1%}, {points(chosen['gain'])} (95% interval "
        f"{interval(chosen)})."
    )


def verdict_sentence(results: Row) -> str:
    if not results["study"]["verdict"]:
        return "No verdict: this study only tabulates."
    if (word := results["verdict"]) is None:
        return "No verdict: too few cells finished."
    if word == "helps":
        return _helps(results)
    gain, leader = results["validation_gain"], arm_name(results, results["leader"])
    nearest = (
        f"{leader}, gave {points(gain['gain'])} points ({interval(gain)}) over the best baseline"
    )
    if word == "hurts":
        return f"Synthetic data hurts here: the best arm, {nearest}."
    limit = f"That rules out a gain above {100 * max(0, results['rules_out']):.1f} points."
    rival = ", but did not beat every other" if gain["gain_low"] > 0 else ""
    return f"No clear effect: the best arm, {nearest}{rival}. {limit}"


def _more_labels(results: Row) -> list[str]:
    if not (found := results["more_labels"]):
        return []
    lines = [
        f"Twice the labels ({2 * found['images']:,} images) would add about "
        f"{100 * found['gain']:.1f} points (estimate, {100 * found['gain_low']:.1f} to "
        f"{100 * found['gain_high']:.1f})."
    ]
    if results["verdict"] == "helps" and (worth := found["synthetic_is_worth"]):
        lines.append(
            f"The synthetic images are worth about {worth:,} real ones on top of "
            f"{results['m_S']:,} (estimate)."
        )
    elif results["verdict"] == "helps":
        lines.append("The synthetic images give more than the curve of labels can price.")
    return lines


def next_steps(results: Row) -> list[str]:
    steps = _more_labels(results)
    if results["deployed"] and (classes := (results["per_class"] or {}).get("rows")):
        weakest = min(classes, key=lambda row: row["recall"])
        if weakest["recall"] < sum(row["recall"] for row in classes) / len(classes) - WEAK_RECALL:
            steps.append(
                f"Label '{weakest['class']}' first: {weakest['recall']:.0%} of its "
                f"{weakest['n']:,} validation images are found."
            )
    if (
        (settle := results["to_settle"])
        and settle["gain"] >= 0.01
        and results["validation_gain"]["gain"] > 0
    ):
        steps.append(
            f"About {settle['validation_images']:,} validation images and study.seeds="
            f"{settle['seeds']} would find a gain of {100 * settle['gain']:.1f} points "
            f"{settle['power']:.0%} of the time."
        )
    if any("time" in x["why"] for x in results["left_out"]):
        steps.append("The same command with more study.minutes runs what was left out.")
    return steps


def _row(name: str, row: Row, score: float) -> list[str]:
    gain = ["", ""] if row["gain"] is None else [points(row["gain"]), interval(row)]
    return [name, f"{row['steps']:,}", str(row["seeds"]), f"{100 * score:.1f}", *gain]


def baseline_table(results: Row) -> list[list[str]]:
    """With its header. The last two columns are the leading synthetic arm's."""
    header = [
        "Real images alone",
        "Steps",
        "Repeats",
        "Validation %",
        "Best arm's gain",
        "Interval",
    ]
    tried = results["baseline"]["tried"]
    return [header, *(_row(baseline_name(row), row, row["score"]) for row in tried)]


def arm_table(results: Row) -> list[list[str]]:
    """With its header."""
    key, header = f"validation_{metric(results)}", ["Steps", "Repeats", "Validation %", "Gain"]
    arms = [_row(arm_name(results, row), row, row[key]) for row in results["arms"] if row["m_G"]]
    return [["With synthetic images", *header, "Interval"], *arms]


def evidence_lines(results: Row) -> list[str]:
    name = "Your images" if results["data"] == "files" else results["data"]
    lines = [f"{name}: {design(results)}"]
    if results["baseline"]:
        header, *baselines = ([*row[:4], "", ""] for row in baseline_table(results))
        table = aligned([header, *baselines[:MOST_BASELINES_PRINTED], *arm_table(results)])
        if (more := len(baselines) - MOST_BASELINES_PRINTED) > 0:
            table.insert(1 + MOST_BASELINES_PRINTED, f"and {more} more")
        lines += table
    return lines


def left_out_lines(results: Row) -> list[str]:
    """The models and generators that never ran. The rest is counted, and the page lists it."""
    rows = results["arms" if "arms" in results else "cells"]
    ran = {f"{x}={row[x]}" for row in rows for x in GROUPS}
    lines, others = {}, 0
    for entry in results["left_out"]:
        named = [x for x in entry["what"].split() if x.partition("=")[0] in GROUPS and x not in ran]
        others += not named
        for name in named[:1]:
            lines[name] = f"Left out: {name}, as {entry['why'].rstrip('.')}."
    rest = f"{others} further trial(s) were left out or cut short. The report lists them."
    return [*lines.values(), *[rest] * (others > 0 and "arms" in results)]


def answer_lines(results: Row) -> list[str]:
    lines = (
        [f"Deploy     {deploy(results)}", f"How good   {how_good(results)}"]
        if results["deployed"]
        else []
    )
    lines.append(f"Verdict    {verdict_sentence(results)}")
    return lines + [f"{'' if x else 'Next':11}{step}" for x, step in enumerate(next_steps(results))]
