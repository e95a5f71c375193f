"""Evidence: what each pixel says about objects, before any object is formed."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Evidence:
    """Maps on the working grid, each from about 0 to 1."""

    foreground: NDArray[np.float32]  # the chance that the pixel is in an object
    boundary: NDArray[np.float32]  # the chance that two objects meet here
    depth: NDArray[np.float32]  # 0 on an object's outline, 1 in its middle
