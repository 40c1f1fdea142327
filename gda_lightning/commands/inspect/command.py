"""`gda inspect`: what was read, before anything trains. It loads no Lightning."""

from pathlib import Path

from gda_lightning.commands.inspect.config import InspectSettings
from gda_lightning.commands.inspect.inspection import Inspection, class_picture, inspect_dataset
from gda_lightning.report.lettering import save_picture
from gda_lightning.run.inputs import load_data
from gda_lightning.store.files import digest
from gda_lightning.store.results import Finished, as_json
from gda_lightning.store.run_folder import unless_finished


def inspect(settings: InspectSettings) -> Finished:
    found = inspect_dataset(data := load_data(settings))
    inputs = {"data": digest(data.digest(), as_json(found))}
    # People inspect again after mending their data, so its content names the default folder.
    name = f"inspect-{data.name}-{digest(inputs, settings.folder.name)[:6]}"
    out = settings.out or Path("runs", name).absolute()

    def write() -> Inspection:
        save_picture(class_picture(data), out / "classes.png")
        data.write_groups(out)
        return found

    return unless_finished(settings, out, inputs, write)
