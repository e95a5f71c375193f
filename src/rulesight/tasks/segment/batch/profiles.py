"""profiles.csv: the median of every feature in each well, laid out as pycytominer expects it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rulesight.io.exchange.tables import write_table
from rulesight.io.images.lazy import Failure, LazyImage
from rulesight.tasks.batch import counted
from rulesight.tasks.segment.answer import Answer, Results, as_written
from rulesight.tasks.segment.batch.request import is_feature
from rulesight.tasks.segment.plates.names import ROW_LETTERS, locate_well

PROFILES = "profiles.csv"
_HEADER = "Metadata_Plate,Metadata_Well,Metadata_Site_Count,Metadata_Object_Count"
_ROWS_AT_ONCE = 5000


def _place_of(image: LazyImage | Failure) -> dict[str, str]:
    """An image without a well is a sample of its own."""
    if not image.well:
        return {"Plate": image.plate or "", "Well": "", "Image": image.id}
    well = f"{ROW_LETTERS[at[0]]}{at[1] + 1:02}" if (at := locate_well(image.well)) else image.well.strip()
    return {"Plate": image.plate or "", "Well": well} | (
        {"Acquisition": image.acquisition} if image.acquisition else {}
    )


def _read(path: Path, numbers: Sequence[str]) -> Any:
    from pandas import read_csv

    types: dict[Any, Any] = {"image": str, "t": int} | dict.fromkeys(numbers, float)
    empty = {name: [""] for name in numbers}
    return read_csv(
        path, usecols=list(types), dtype=types, keep_default_na=False, na_values=empty, chunksize=_ROWS_AT_ONCE
    )


class Profiles:
    def __init__(
        self, is_asked: bool, images: Sequence[LazyImage | Failure], metadata: Mapping[str, Mapping[str, str]]
    ) -> None:
        """Take the cells of any plate map by image ID and column."""
        self.signatures, self.needed = {PROFILES: _HEADER}, [PROFILES] if is_asked else []
        self._images, self._metadata = images, metadata

    def answer(self, results: Results) -> Answer | None:
        if not self.needed:
            return None
        from pandas import concat, read_csv

        # Each sample is known by its first image.
        samples: dict[tuple[str, ...], LazyImage | Failure] = {}
        sample_of = {
            as_written(each.id): samples.setdefault(tuple(_place_of(each).values()), each).id for each in self._images
        }
        sites, objects = Counter[tuple[str, int]](), Counter[tuple[str, int]]()
        with _read(results.images, ["n_objects"]) as parts:
            for image, t, count in concat(parts).dropna()[["image", "t", "n_objects"]].itertuples(index=False):
                sites[sample_of[image], t] += 1
                objects[sample_of[image], t] += int(count)
        features = list(filter(is_feature, read_csv(results.objects, nrows=0).columns))
        medians, waiting = {}, dict[tuple[str, int], list[Any]]()
        # A screen's objects may not fit in memory, so each well is summed up as soon as its last object is read.
        with _read(results.objects, features) as parts:
            for part in parts:
                for key, rows in part[features].copy().groupby([part["image"].map(sample_of), part["t"]]):
                    waiting.setdefault(key, []).append(rows)
                    if sum(map(len, waiting[key])) == objects[key]:
                        medians[key] = concat(waiting.pop(key)).median().dropna()
        measured = {name for each in medians.values() for name in each.index}
        features, first = [name for name in features if name in measured], {each.id: each for each in samples.values()}
        header = _HEADER.split(",") + features
        rows = [(key, medians[key]) for key in sites if key in medians]
        is_film = any(t for _, t in sites)
        with write_table(results.folder / PROFILES, header, durable=False, rank=is_feature) as table:
            for (image, t), values in rows:
                facts: dict[str, Any] = {"Site_Count": sites[image, t], "Object_Count": objects[image, t]}
                facts |= _place_of(first[image]) | ({"Time": t} if is_film else {})
                mapped = {name.removeprefix("Metadata_"): cell for name, cell in self._metadata.get(image, {}).items()}
                facts |= {f"{name}_map" if name in facts else name: cell for name, cell in mapped.items()}
                table.add({f"Metadata_{name}": each for name, each in facts.items()} | values.to_dict())
        noun = "well" if any(each.well for each in self._images) else "image"
        line = (
            f"{PROFILES} has {counted(len(features), 'feature')} of {counted(len({key[0] for key, _ in rows}), noun)}."
        )
        empty = [image for image, t in sites if not objects[image, t]]
        warnings = [
            f"{PROFILES} leaves out what has no objects ({len(empty):,}), such as {name}." for name in empty[:1]
        ]
        return Answer([line], warnings=warnings)
