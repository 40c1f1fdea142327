"""`gda inspect`: what was read, before anything trains. It loads no Lightning."""

from pathlib import Path

from gda_lightning.files.results import Finished, as_json
from gda_lightning.files.storage import digest
from gda_lightning.quality.lettering import save_picture
from gda_lightning.settings.run import InspectSettings
from gda_lightning.workflows.inspection import Inspection, class_picture, inspect_dataset
from gda_lightning.workflows.run_folder import unless_finished


def inspect(settings: InspectSettings) -> Finished:
    found = inspect_dataset(data := settings.load_data())
    inputs = {"data": digest(data.digest(), as_json(found))}
    # People inspect again after mending their data, so its content names the default folder.
    name = f"inspect-{data.name}-{digest(inputs, settings.folder.name)[:6]}"
    out = settings.out or Path("runs", name).absolute()

    def write() -> Inspection:
        save_picture(class_picture(data), out / "classes.png")
        return found

    return unless_finished(settings, out, inputs, write)
