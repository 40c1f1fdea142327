"""`gda certify route=split`: a prior from one part of the data, certified on the other."""

import json
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor, nn

from gda_lightning import theory
from gda_lightning.classifier import Classifier
from gda_lightning.classifier.posterior import DRAWS_TO_CHOOSE, Certified, Scorer, certify_tail
from gda_lightning.classifier.trained import WEIGHTS
from gda_lightning.datamodules import ImageSet
from gda_lightning.datamodules.images import to_float
from gda_lightning.files.storage import FORMAT, atomic, write_json
from gda_lightning.networks.resnet import ResNet
from gda_lightning.system.hardware import evaluation_batch_size
from gda_lightning.system.seeding import derive_seed
from gda_lightning.workflows.recipe import fit_classifier, mix, save_classifier, total_steps
from gda_lightning.workflows.run import Run
from gda_lightning.workflows.sources import Source
from gda_lightning.workflows.synthesis import synthesise

FEWEST_EPOCHS = 5  # of the prior's part, unless a budget is given
CERTIFICATE = "certificate.json"


def tail_of(network: nn.Module, blocks: int) -> nn.Sequential:
    """The last `blocks` residual blocks and the head, sharing the network's weights."""
    if not isinstance(network, ResNet):
        return nn.Sequential(network.get_submodule("model").get_classifier())  # type: ignore[operator]
    if not blocks:
        return nn.Sequential(network.head)
    pooling = nn.AdaptiveAvgPool2d(1), nn.Flatten()
    return nn.Sequential(*list(network.blocks)[-blocks:], *pooling, network.head)


@torch.no_grad()
def _scorer(
    classifier: Classifier, tail: nn.Sequential, images: ImageSet, device: torch.device
) -> Scorer:
    entering: list[Tensor] = []
    with tail[0].register_forward_pre_hook(lambda _, inputs: entering.append(inputs[0])):
        for pixels in images.chunks(evaluation_batch_size(images.shape, device.type)):
            classifier(to_float(pixels.to(device)))
    return Scorer(tail, torch.cat(entering), torch.from_numpy(images.labels).to(device))


def _stored(certified: Certified, network: nn.Module, tail: nn.Module) -> dict[str, Tensor]:
    """Under the names that the weights have in model.safetensors."""
    in_network = {id(weight): name for name, weight in network.named_parameters()}
    return {
        f"{law}.{part}.{in_network[id(tail.get_parameter(name))]}": x.cpu().contiguous().clone()
        for law in ("prior", "posterior")
        for part in ("mean", "std")
        for name, x in getattr(getattr(certified, law), part).items()
    }


def _certify_network(
    run: Run, classifier: Classifier, certifying: ImageSet, name: str, networks: int
) -> dict[str, Any]:
    settings, device, folder = run.config["certify"], run.ranks.device, run.out / name
    seed = derive_seed(run.config["seed"], "certificate", name)
    tail = tail_of(classifier.eval().to(device).network, settings["stochastic_blocks"])
    scorer, tester = (_scorer(classifier, tail, x, device) for x in (certifying, run.data.test))
    recipe = (settings[key] for key in ("prior_widths", "steps", "draws", "delta"))
    certified = certify_tail(scorer, *recipe, networks=networks, seed=seed)  # type: ignore[misc]
    tensors = _stored(certified, classifier.network, tail)
    tensors["certifying_fingerprints"] = torch.from_numpy(certifying.fingerprints())
    tensors["errors_of_draws"] = torch.from_numpy(certified.errors)
    save_classifier(classifier, run.config, run.data, folder / WEIGHTS)
    with atomic(folder / "posterior.safetensors") as temporary:
        header = {"format": FORMAT, **certified.arguments}
        save_file(tensors, temporary, {"gda_posterior": json.dumps(header)})

    test_errors = tester.errors_of_draws(certified.posterior, DRAWS_TO_CHOOSE, seed)
    plain = theory.held_out_bound(scorer.errors({}), len(certifying), settings["delta"], networks)
    return {
        "format": FORMAT,
        "n": len(certifying),
        "kl": certified.arguments["kl"],
        "confidence": certified.certificate.confidence,
        "risk_bound": certified.certificate.total,
        "bound": certified.certificate.as_dict(),
        "test_set_bound": plain.total,
        "test_error": float(test_errors.mean() / len(run.data.test)),
        "prior_width": certified.scale,
        "certificate": certified.arguments,
    }


def certify(run: Run, source: Source | None, certifying: ImageSet, results: dict[str, Any]) -> None:
    """Write the run's files, and fill in `results`."""
    config, data = dict(run.config), run.data
    if config["certify"]["lengthen"]:
        by_epochs = total_steps(
            {**config, "steps": None, "epochs": FEWEST_EPOCHS}, len(data.train), 0
        )
        config["steps"] = max(by_epochs, total_steps(config, len(data.train), 0))
    config |= {"steps": total_steps(config, len(data.train), config["mG"]), "epochs": None}
    # The real-only network takes equal steps, in a folder of its own.
    sources = {"": source, "real_only": None} if source else {"": None}
    found = {}
    for name, origin in sources.items():
        file = run.out / name / CERTIFICATE
        if not run.ranks.share(file.exists()):
            mixed = mix(config, data, synthesise(run, origin).images if origin else None)
            session = run.session(file.parent, logged=not name)
            with run.timed("train"):
                classifier, _ = fit_classifier(config, data, mixed, session, "Training the prior")
            if run.ranks.leads:
                with run.timed("certify"):
                    write_json(
                        file, _certify_network(run, classifier, certifying, name, len(sources))
                    )
        found[name] = run.ranks.read_json(file)
    results |= {
        "route": "split",
        "m_S": len(data.train) + len(certifying),
        "steps": config["steps"],
        **found[""],
        "real_only": found.get("real_only"),
        "declaration": config["certify"]["declare"],
        "seconds": run.seconds,
    }
    logged = ("risk_bound", "test_set_bound", "test_error", "kl")
    run.log_metrics({f"certificate/{key}": results[key] for key in logged}, config["steps"])
