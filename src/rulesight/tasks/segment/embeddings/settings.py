"""The settings of pixel embeddings."""

from pydantic import Field

from rulesight.config import Settings


class EmbeddingSettings(Settings):
    """A network that gives each pixel a vector."""

    steps: int = Field(default=80, ge=1, description="Steps of the warm-up.")
