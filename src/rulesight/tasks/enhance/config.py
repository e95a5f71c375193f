"""The settings of `enhance`."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from rulesight.config import Positional, ResultOptions, Settings, TrainConfig


class HeadSettings(Settings):
    """The segmenter that is trained on the bright images: a small head on the frozen backbone."""

    steps: int = Field(default=2400, ge=1, description="Training steps.")
    rate: float = Field(default=4e-3, gt=0, description="The highest learning rate.")
    width: int = Field(default=64, ge=8, le=1024, multiple_of=8, description="Channels.")


class CurveSettings(Settings):
    """The enhancer `curve`."""

    steps: int = Field(default=300, ge=1, description="Training steps.")
    batch: int = Field(default=8, ge=1, le=1024, description="Images per step.")
    rate: float = Field(default=1e-3, gt=0, description="The highest learning rate.")
    width: int = Field(default=16, ge=1, le=1024, description="Channels.")
    gain: float = Field(default=1.6, gt=1, le=5, description="The most by which one pass multiplies a dark pixel.")
    exposure: float = Field(default=0.5, gt=0, lt=1, description="The grey level that repeated passes approach.")


class GanSettings(Settings):
    """The enhancer `gan`."""

    steps: int = Field(default=300, ge=1, description="Training steps. The rate falls to 0 over the second half.")
    batch: int = Field(default=8, ge=2, le=1024, description="Crops per step.")
    rate: float = Field(default=1e-3, gt=0, description="The learning rate.")
    width: int = Field(
        default=8, ge=1, le=256, description="The generator's first channels. Discriminators have twice that."
    )
    crop: int = Field(
        default=64, ge=64, le=1024, description="A crop's side, once it is shrunk. A local patch has a third of it."
    )
    patches: int = Field(default=4, ge=1, le=64, description="Local patches of each crop.")
    guided: bool = Field(default=False, description="Also lower the segmenter's loss on the dark images' labels.")


class DenoiserSettings(Settings):
    """The network that removes noise after the last pass of `exposure` or `gan`."""

    steps: int = Field(default=1000, ge=0, description="Training steps. With 0, noise is not removed.")


class ReinforceSettings(Settings):
    """The training of the policy."""

    steps: int = Field(default=1500, ge=1, description="Updates.")
    max_passes: int = Field(default=5, ge=1, le=10, description="The most passes that an image can get.")
    rate: float | None = Field(default=None, gt=0, description="The first rate. Left out, 0.001, or 0.003 for count.")
    niqe_weight: float | None = Field(
        default=None, ge=0, description="Points of mIoU that one of NIQE is worth. Left out, 0."
    )
    entropy: float = Field(default=0.3, ge=0, description="The weight of the entropy bonus.")
    guard: bool = Field(default=True, description="Shift the reward's limits against a count that takes over.")


class EnhanceConfig(TrainConfig):
    """Learn how many passes of an enhancer each image needs, from the score of a segmenter for bright images."""

    task = "enhance"

    dark: Positional[Path] = Field(description="Dark images: a folder with images/ and, if there are any, labels/.")
    bright: Path = Field(description="Bright images: a folder with images/ and labels/. They need not pair with DARK.")
    classes: Path = Field(description="A text file with a class on each line: its name, and any colour in the masks.")
    ignore: tuple[str, ...] = Field(default=(), description="A class that is neither learned nor scored. Repeatable.")
    segmenter: str | None = Field(
        default=None, description="Your own transformers model, by name or folder, in place of training one."
    )
    enhancer: Literal["exposure", "fixed", "curve", "gan"] = Field(
        default="exposure", description="What one pass is. Left out, that of any --init."
    )
    policy: Literal["stop", "recurrent", "count"] = Field(
        default="stop", description="Stop or continue after each pass, with or without a memory, or choose a count."
    )
    backbone: str = Field(default="microsoft/resnet-18", description="A pretrained ResNet, by name or folder.")
    niqe_model: Path | None = Field(default=None, description="NIQE's published .mat file, in place of a fitted model.")
    crop: int = Field(default=512, ge=32, le=2048, description="Larger training images are cropped to this side.")
    images: int = Field(default=300, ge=2, description="The most images of each kind to train on. Each takes 7 MB.")
    head: HeadSettings = Field(default=HeadSettings(), description=HeadSettings.__doc__)
    curve: CurveSettings = Field(default=CurveSettings(), description=CurveSettings.__doc__)
    gan: GanSettings = Field(default=GanSettings(), description=GanSettings.__doc__)
    denoiser: DenoiserSettings = Field(default=DenoiserSettings(), description=DenoiserSettings.__doc__)
    reinforce: ReinforceSettings = Field(default=ReinforceSettings(), description=ReinforceSettings.__doc__)


class _Tiles(Settings):
    tile: int | None = Field(default=None, ge=32, description="Let the policy decide for each tile of this side.")


class PredictOptions(_Tiles, ResultOptions):
    """What `predict` does and writes."""

    passes: int | None = Field(default=None, ge=0, le=100, description="A fixed count, in place of the policy's.")


class EvaluateOptions(_Tiles):
    """What `evaluate` compares."""

    passes: int = Field(default=1, ge=0, le=100, description="The fixed count to set beside the policy.")
    reference: Path | None = Field(default=None, description="Well-lit images of the same scenes, for PSNR and SSIM.")
