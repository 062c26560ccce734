"""Computes what `inspect` prints about shards: the figures by which two copies of them can be compared."""

import hashlib
from functools import partial
from typing import Any

from bert_core.cluster.parallel import map_parts
from corpus.formats import FORMATS
from corpus.formats.lexicon import Lexicon
from corpus.formats.shard_files import ShardFile
from corpus.formats.survey import Survey
from corpus.shards import INPUT_IDS


def describe_shards(shards: list[ShardFile], lexicon: Lexicon | None) -> dict[str, Any]:
    def figures(survey: Survey) -> dict[str, Any]:
        has_no_ids = shards[0].format.holds_strings and not lexicon
        unknown = dict.fromkeys(["token_id_sum", "masked_label_sum", "highest_id"] if has_no_ids else [])
        return vars(survey) | {"bin_rows": dict(sorted(survey.bin_rows.items()))} | unknown

    surveys, digests = zip(*map_parts(partial(_read, lexicon), shards, "Reading", "files"), strict=True)
    with shards[0].open() as stream:
        widths = shards[0].format.widths(stream)
    return {
        "format": shards[0].format.name,
        **figures(Survey.total(surveys)),
        "padded_to": widths and widths._asdict(),
        "shard_rows": [survey.rows for survey in surveys],
        "files": [
            {"name": shard.name, **figures(survey), **digest}
            for shard, survey, digest in zip(shards, surveys, digests, strict=True)
        ],
    }


def _read(lexicon: Lexicon | None, shard: ShardFile) -> tuple[Survey, dict[str, str]]:
    has_chk_files = shard.format is FORMATS["hdf5-varlength"]
    surveys: list[Survey] = []
    row_digests: list[str] = []
    for rows in shard.read(lexicon):
        surveys.append(Survey.of(rows))
        if has_chk_files:
            row_digests += map(_md5, rows[INPUT_IDS].to_pylist())
    with shard.open() as stream:
        digests = {"sha256": hashlib.file_digest(stream, "sha256").hexdigest()}  # type: ignore[call-overload]
    return Survey.total(surveys), digests | ({"mlperf_md5": _md5(row_digests)} if has_chk_files else {})


def _md5(value: list[Any]) -> str:
    """Hashes the list as Python prints it, which is what MLPerf's `.chk` files hold."""
    return hashlib.md5(str(value).encode(), usedforsecurity=False).hexdigest()
