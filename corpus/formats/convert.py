"""Rewrites shards in another format. A first pass counts and checks them, so that nothing is written in vain."""

import math
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np
import pyarrow as pa
from pydantic import Field, PositiveInt

from bert_core.errors import UserError
from bert_core.events import Progress, emit, say, warn
from bert_core.settings import Section, ShardFormatName
from bert_core.settings.value_types import Length
from bert_core.storage.manifest import Counters
from corpus.formats import FORMATS
from corpus.formats.base import AddRows, ShardFormat, ShardLayout, Widths
from corpus.formats.lexicon import Lexicon
from corpus.formats.shard_files import ShardFile
from corpus.formats.survey import Survey
from corpus.samples.chunks_and_pairs import with_bins
from corpus.samples.masking import Masker
from corpus.samples.ragged_arrays import even_split, take_rows, to_numpy
from corpus.samples.stored_masks import with_masks, without_masks
from corpus.shards import BIN, INPUT_IDS, MASK_COLUMNS, PAIR_COLUMNS, ROW_GROUP_ROWS, TRAIN


class Target(Section):
    """The format and shape to convert to. An option that is not given follows the source."""

    to: ShardFormatName
    shards: Annotated[int, Field(ge=1, le=100_000)] | None = None
    bin_size: Annotated[int, Field(ge=8)] | None = None
    length: Length | None = None
    max_predictions: Annotated[PositiveInt, Field(le=8192)] | None = None


class Slot(NamedTuple):
    """The next row group of an open shard."""

    write: AddRows
    rows: int


@dataclass(frozen=True)
class Conversion:
    sources: list[ShardFile]
    target: Target
    lexicon: Lexicon | None
    masker: Masker | None = None
    """If a masker is given, all masks are drawn anew."""

    @property
    def format(self) -> ShardFormat:
        return FORMATS[self.target.to]

    def run(self, folder: Path, on_written: Callable[[Path], None] = lambda file: None) -> Counters:
        """Writes the converted shards into `folder`, and calls `on_written` with each one that is finished."""
        self._check_options()
        surveys: dict[str, Survey] = {TRAIN: Survey()}
        for split, rows in self._tables("Checking"):
            surveys[split] = Survey.total([surveys.get(split, Survey()), Survey.of(rows)])
        survey, training = Survey.total(surveys.values()), surveys[TRAIN]
        if not training.rows:
            raise UserError(f"{self._sources_of(TRAIN)[0].name} and the shards beside it have no rows.")
        layout = self._layout(survey)
        files = self._training_files(training, is_binned=BIN in layout.columns)
        training_files = {name: size for sizes in files.values() for name, size in sizes.items()}
        heldout = {split: each.rows for split, each in surveys.items() if split != TRAIN}
        for split, total in heldout.items():
            shares = enumerate(even_split(total, min(total, len(self._sources_of(split)))))
            files[split, None] = {self.format.heldout_name(split, number): size for number, size in shares}

        def slots(sizes: dict[str, int]) -> Generator[Slot, None, None]:
            for name, size in sizes.items():
                with self.format.writer(folder / name, layout, size) as write:
                    for start in range(0, size, ROW_GROUP_ROWS):
                        yield Slot(write, min(ROW_GROUP_ROWS, size - start))
                on_written(folder / name)

        with ExitStack() as stack:
            fillers = {key: _Filler(stack.enter_context(closing(slots(sizes)))) for key, sizes in files.items()}
            for split, rows in self._tables("Writing"):
                rows = rows.select(layout.columns)
                for length_bin, part in _by_bin(rows) if BIN in layout.columns and split == TRAIN else [(None, rows)]:
                    fillers[split, length_bin].add(part)
            if not all(filler.is_done for filler in fillers.values()):
                raise UserError("The shards changed while they were read. Run again once they are fully written.")
        self.format.write_side_files(folder, training_files)
        return {
            "format": self.target.to,
            "rows": survey.rows,
            "tokens": survey.tokens,
            "masked": survey.masked,
            "padded_to": layout.widths._asdict() if self.format.is_padded else None,
            "shard_rows": [size for sizes in files.values() for size in sizes.values()],
            "heldout_rows": heldout,
        }

    def _training_files(self, survey: Survey, *, is_binned: bool) -> dict[tuple[str, int | None], dict[str, int]]:
        """Returns the names and row counts of the training shards, by split and length bin."""
        bin_rows: dict[int | None, int] = {None: survey.rows}
        if is_binned:
            bin_rows = {number: survey.bin_rows[number] for number in range(max(survey.bin_rows) + 1)}
        files = {}
        for place, (length_bin, count) in enumerate(self._shard_counts(bin_rows).items()):
            names = (self.format.file_name(number, count, place if is_binned else None) for number in range(count))
            files[TRAIN, length_bin] = dict(zip(names, even_split(bin_rows[length_bin], count), strict=True))
        return files

    def _sources_of(self, split: str) -> list[ShardFile]:
        return [source for source in self.sources if source.split == split]

    def _tables(self, label: str) -> Iterator[tuple[str, pa.Table]]:
        """Yields all rows, each table with the name of its split."""
        masker = self.masker
        columns: set[str] = set()
        if masker and not masker.max_predictions:
            masker = replace(masker, max_predictions=self.format.expected_predictions)
        for number, source in enumerate(self.sources):
            for index, rows in enumerate(source.read(self.lexicon)):
                if masker:
                    rows = with_masks(without_masks(rows), masker, number << 32 | index)
                columns = columns or set(rows.column_names) - {BIN}
                if columns != set(rows.column_names) - {BIN}:
                    raise UserError(
                        f"{source.name} differs from the shards before it in having stored masks, or pairs. "
                        "Give a folder or a glob with one kind."
                    )
                yield source.split, with_bins(rows, self.target.bin_size) if self.target.bin_size else rows
            emit(Progress(label=label, done=number + 1, total=len(self.sources), unit="files"))

    def _check_options(self) -> None:
        target = self.target
        if not self.lexicon and (self.format.holds_strings or self.sources[0].format.holds_strings):
            raise UserError("LDDL's shards hold word pieces, and not ids. Give their vocabulary with --vocab.")
        if target.bin_size and not self.format.bin_in_name:
            raise UserError(f"{target.to} has no bins. Leave out --bin-size.")

    def _layout(self, survey: Survey) -> ShardLayout:
        target = self.target
        if survey.highest_id > self.format.highest_id:
            raise UserError(
                f"{target.to} holds ids up to {self.format.highest_id:,}, in int16, and the shards have "
                f"{survey.highest_id:,}. Choose hdf5, which has int32."
            )
        if self.format.needs_pairs and survey.pairs < survey.rows:
            raise UserError(f"{target.to} holds only pairs, and {survey.rows - survey.pairs:,} rows are none.")
        if target.length and survey.longest > target.length:
            raise UserError(f"A row has {survey.longest} tokens, and --length allows {target.length}. Raise it.")
        if target.max_predictions and survey.most_masked > target.max_predictions:
            raise UserError(
                f"A row has {survey.most_masked} predictions, and there are {target.max_predictions} slots. "
                "Raise --max-predictions (in a run, train.max_predictions), or draw masks that fit with --mask."
            )
        if self.format.needs_masks and not survey.masked:
            warn(f"The shards have no stored masks, and trainers that read {target.to} draw none. --mask draws them.")
        widths, expected = self._widths(survey), self.format.expected_predictions
        if expected and (slots := widths.predictions if self.format.is_padded else survey.most_masked) > expected:
            warn(f"A row takes {slots} predictions, and MLPerf's and Intel's jobs expect {expected}. See --mask.")

        columns = [INPUT_IDS, *PAIR_COLUMNS] if survey.pairs else [INPUT_IDS]
        if self.format.bin_in_name and survey.bin_rows.total() == survey.rows:
            columns.append(BIN)
        return ShardLayout(columns + MASK_COLUMNS if survey.masked else columns, widths, self.lexicon)

    def _widths(self, survey: Survey) -> Widths:
        with self.sources[0].open() as stream:
            theirs = self.sources[0].format.widths(stream)
        length = self.target.length or max(theirs.length if theirs else 0, -(-survey.longest // 8) * 8)
        usual = math.ceil(length * self.format.usual_prediction_share)
        if theirs and not (self.masker and self.format.expected_predictions):
            usual = theirs.predictions
        return Widths(length, self.target.max_predictions or max(usual, survey.most_masked))

    def _shard_counts(self, bin_rows: dict[int | None, int]) -> dict[int | None, int]:
        sources = self._sources_of(TRAIN)
        source_bins = {source.format.bin_of(source.file_name) for source in sources}
        wanted = self.target.shards or -(-len(sources) // (1 if None in bin_rows else len(source_bins)))
        if self.format.needs_masks and wanted > (rows := sum(bin_rows.values())):  # No such file may be empty.
            if self.target.shards:
                raise UserError(f"{rows:,} rows cannot fill {wanted:,} shards. Lower --shards, or balance.shards.")
            wanted = rows
        counts = self.format.shard_counts(bin_rows, wanted)
        for length_bin, count in counts.items():
            if count != wanted:
                which = "There are" if length_bin is None else f"Bin {length_bin} has"
                say(f"{which} {count:,} shards: LDDL's loader rejects {wanted:,}, which would be all of one size.")
        if empty := sum(max(0, count - bin_rows[length_bin]) for length_bin, count in counts.items()):
            warn(f"{empty:,} shards have no rows, which LDDL's loader cannot read. Ask for fewer shards or bins.")
        return counts


class _Filler:
    """Collects rows, and writes them to each slot in turn once there are enough to fill it."""

    def __init__(self, slots: Iterator[Slot]) -> None:
        self._slots = slots
        self._slot = next(slots, None)
        self._waiting: list[pa.Table] = []

    @property
    def is_done(self) -> bool:
        return not self._slot and not sum(map(len, self._waiting))

    def add(self, rows: pa.Table) -> None:
        self._waiting.append(rows)
        while self._slot and sum(map(len, self._waiting)) >= self._slot.rows:
            waiting = pa.concat_tables(self._waiting)
            self._slot.write(waiting[: self._slot.rows].combine_chunks())
            self._waiting, self._slot = [waiting[self._slot.rows :]], next(self._slots, None)


def _by_bin(rows: pa.Table) -> list[tuple[int | None, pa.Table]]:
    bins = to_numpy(rows[BIN])
    return [(number, take_rows(rows, np.flatnonzero(bins == number))) for number in np.unique(bins).tolist()]
