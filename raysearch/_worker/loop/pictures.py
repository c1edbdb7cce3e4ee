"""Gathers the files that `pictures` names into a few contact sheets for each report."""

import glob
import io
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from ..._base.errors import InputError
from ..._space.yaml.macros import expand
from ..clock import Clock, Moment
from ..job import LoopJob
from ..messages import Drawn, Notice
from ..reading import Reading
from ..workdir.live_files import Stamp, stamp_of
from ..workdir.working_folder import WorkingFolder

_MOST_SHEETS, _MOST_TILES = 8, 16
_SHEET_SIDE, _LEAST_TILE_SIDE, _MARGIN = 1024, 128, 2
_THINNING = 10
"""Between rungs, the reports that get pictures lie at least a tenth of the steps so far apart."""


class Pictures:
    """The pictures of one run. A report gets those written since the last that got any."""

    def __init__(self, job: LoopJob, folder: WorkingFolder, clock: Clock, is_resumed: bool) -> None:
        assert job.settings.pictures
        pattern = job.settings.pictures
        self._job, self._folder, self._clock, self._as_written = job, folder, clock, pattern
        self._pattern = expand(folder.relocate(pattern), {"trial_dir": str(folder.files)})
        self._stamps = self._listing()
        self._has_matched = is_resumed
        self._step, self._update = 0, 0
        """The last report that got pictures, and its count of updates."""
        self._counts: dict[tuple[Path, Stamp], int] = {}
        """The count of updates at which each picture was first seen, while the code stood still."""
        self._looked_at = 0
        self._unsent: dict[int, dict[str, bytes]] = defaultdict(dict)
        self._early: dict[int, dict[str, bytes]] = defaultdict(dict)
        """The sheets of values that may turn out to be reports, by their count of updates."""

    def note_report(self, step: int, report: Reading) -> None:
        is_due = step - self._step >= step // _THINNING
        if is_due or step in self._job.rungs or step >= self._job.steps:
            self._step, self._update = step, report.at.update or 0
            for update in [update for update in self._early if update <= self._update]:
                self._unsent[step] |= self._early.pop(update)
            self._unsent[step] |= self._new_sheets(partial(self._came_before, report.at))

    def _came_before(self, at: Moment, file: Path, stamp: Stamp) -> bool:
        """The code may have run on since its report, but it waits while `evaluate` draws."""
        if self._job.settings.evaluate:
            return True
        if at.update:
            return self._counts.get((file, stamp), math.inf) <= at.update
        return stamp[1] <= at.time * 1e9

    def look_again(self, held_back: Callable[[], Sequence[Moment]], has_ended: bool) -> None:
        """Take the pictures of a report's model before the next update lets the code replace them.

        The code may draw after its report, and its first reports may not be known as such yet.
        """
        updates = self._clock.updates
        if not (has_ended or (self._clock.is_closed and updates > self._looked_at)):
            return
        self._looked_at = updates
        self._counts = {each: self._counts.get(each, updates) for each in self._listing().items()}
        if self._step and self._update == updates:
            self._unsent[self._step] |= self._new_sheets()
        elif len(self._early) < _THINNING and any(at.update == updates for at in held_back()):
            self._early[updates] |= self._new_sheets()

    def unsent(self, step: int) -> Iterator[Drawn]:
        """Yield the sheets of the reports up to `step`."""
        for each in [each for each in self._unsent if each <= step]:
            if sheets := self._unsent.pop(each):
                yield Drawn(each, sheets)

    def notices(self) -> Iterator[Notice]:
        """Say so if a whole trial has written nothing that the glob matches."""
        if not self._has_matched:
            yield Notice(
                f"`pictures: {self._as_written}` matches no picture that a trial has written. The "
                "glob starts from the folder in which the code runs."
            )

    def _new_sheets(
        self, is_due: Callable[[Path, Stamp], bool] = lambda *_: True
    ) -> dict[str, bytes]:
        sheets = {}
        new = {
            file: stamp
            for file, stamp in self._listing().items()
            if stamp != self._stamps.get(file) and is_due(file, stamp)
        }
        self._stamps |= new
        for name, files in _by_series(sorted(new, key=_naturally)).items():
            if sheet := _contact_sheet(_evenly(files)):
                sheets[name], self._has_matched = sheet, True
            else:  # they may be half written
                for file in files:
                    del self._stamps[file]
        return sheets

    def _listing(self) -> dict[Path, Stamp]:
        """List the matches that are the trial's own. Another trial may write to a shared folder."""
        found = {}
        for name in glob.glob(self._pattern, root_dir=self._folder.path, recursive=True):  # noqa: PTH207
            with suppress(OSError):
                if (file := self._folder.path / name).is_file() and self._folder.name_of(str(file)):
                    found[file] = stamp_of(file.stat())
        return found


def _by_series(files: Sequence[Path]) -> dict[str, list[Path]]:
    """Group files whose names and folders differ only in their numbers, as `fake/12_B.png` does."""
    series = defaultdict(list)
    for file in files:
        words = re.findall(r"[^\W_]+", f"{file.parent.name} {file.stem}")
        name = "_".join(word for word in words if not re.search(r"\d", word))
        series[name or "pictures"].append(file)
    return series if len(series) <= _MOST_SHEETS else {"pictures": [*files]}


def _naturally(file: Path) -> list[str | int]:
    parts = re.split(r"(\d+)", str(file))
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]


def _evenly(files: Sequence[Path]) -> list[Path]:
    """Pick some, with the first and the last. The same names get the same places each time."""
    places = {round(k * (len(files) - 1) / (_MOST_TILES - 1)) for k in range(_MOST_TILES)}
    return [files[place] for place in sorted(places)]


def _contact_sheet(files: Sequence[Path]) -> bytes | None:
    """Return a PNG of the files that are pictures, side by side, or None if none is."""
    from PIL import Image, ImageOps

    from ..._trainable.readers.images import read_images

    columns = math.ceil(math.sqrt(len(files)))
    most = _SHEET_SIDE // columns - _MARGIN

    def to_tile(image: Image.Image) -> Image.Image:
        side = min(max(*image.size, _LEAST_TILE_SIDE), most)
        return ImageOps.contain(image, (side, side))

    tiles = []
    for file in files:
        with suppress(InputError):
            tiles.append(Image.fromarray(next(read_images(file, to_tile))[1]))
    if not tiles:
        return None
    width, height = (max(sides) + _MARGIN for sides in zip(*(t.size for t in tiles), strict=True))
    rows = math.ceil(len(tiles) / columns)
    sheet = Image.new("RGB", (columns * width - _MARGIN, rows * height - _MARGIN), "white")
    for index, tile in enumerate(tiles):
        sheet.paste(tile, (index % columns * width, index // columns * height))
    sheet.save(png := io.BytesIO(), "png", compress_level=1)
    return png.getvalue()
