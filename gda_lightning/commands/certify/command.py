"""`gda certify`: a bound on a classifier's true error, by one of three routes."""

from gda_lightning.commands.certify.config import CertifySettings
from gda_lightning.run.launch import on_each_rank
from gda_lightning.store.results import Finished


def certify(settings: CertifySettings) -> Finished:
    if settings.route == "sensitivity" and not settings.certifies_a_head:
        # A finite class of hypotheses needs neither torch nor a device.
        from gda_lightning.commands.certify.finite_class import certify_finite_class

        return certify_finite_class(settings)
    module = "head" if settings.route == "sensitivity" else settings.route
    return on_each_rank(f"{__package__}.{module}:certify", settings)
