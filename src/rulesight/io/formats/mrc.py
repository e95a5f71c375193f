"""Read MRC files: an image, a volume, or a stack of images such as a tilt series."""

import math
import warnings
from functools import partial
from pathlib import Path

import mrcfile
import numpy as np

from rulesight.errors import InputError
from rulesight.io.formats import stored
from rulesight.io.formats.stored import AllSeries, Header, Series


def list_series(path: Path) -> AllSeries:
    # Many cameras leave out the marks that the format asks for, of which the library then only warns.
    with warnings.catch_warnings(action="ignore"), mrcfile.open(path, permissive=True, header_only=True) as file:
        fields = file.header
    if fields.mode in (3, 16, 101):
        raise InputError(f"has pixels of MRC's mode {fields.mode}, which cannot be read. Save it as TIFF.")
    dtype, shape = mrcfile.utils.data_dtype_from_header(fields), mrcfile.utils.data_shape_from_header(fields)
    if dtype == np.int8 and fields.dmax > 127:  # Bytes were unsigned until 2014.
        dtype = np.dtype(np.uint8)
    offset = fields.nbytes + int(fields.nsymbt)
    if min(shape) < 1 or offset + math.prod(shape) * dtype.itemsize > path.stat().st_size:
        raise ValueError("it ends before its last pixels")
    cell = zip(fields.cella.item(), (fields.mx, fields.my, fields.mz), strict=True)
    angstroms = [length / int(count) if count > 0 else 0 for length, count in cell]
    order = [int(axis) - 1 for axis in (fields.maps, fields.mapr, fields.mapc)]
    z, y, x = (angstroms[axis] for axis in (order if sorted(order) == [0, 1, 2] else (2, 1, 0)))
    is_volume = len(shape) == 4 or fields.ispg > 0 or fields.mz == fields.nz
    header = Header(
        axes=("TZYX" if is_volume else "TYX")[-len(shape) :],
        shape=shape,
        dtype=dtype.name,
        can_stream=True,
        # Writers that know no size put 1 Å.
        pixel_size=None if x == y == 1 else stored.known_steps(*(stored.micrometres(at, "å") for at in (z, y, x))),
    )
    return [Series(header, partial(stored.read_raw, path, offset, shape, dtype))]
