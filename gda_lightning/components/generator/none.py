from gda_lightning.components.generator import GeneratorSettings


class NoGenerator(GeneratorSettings):
    """Real images alone, as with mG=0."""

    built_in_names = ("none",)
    makes_images = False
