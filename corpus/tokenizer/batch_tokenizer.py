"""Encodes many texts at once with nanotoken, for as long as it agrees with `tokenizers`, the slower reference."""

import json
from itertools import chain
from pathlib import Path

import nanotoken
import numpy as np

from bert_core.cluster.parallel import is_ray_task
from corpus.tokenizer.files import load_tokenizer

BATCH_CHARACTERS = 500_000  # The reference's encodings take far more memory than their ids.
CHECKED_TEXTS, CHECKED_CHARACTERS = 64, 400
CACHED_WORDS = 1 << 18  # By default, nanotoken's cache grows to 130 MB for each thread.

Encoded = tuple[np.ndarray, np.ndarray]
"""These are all ids end to end, and how many of them belong to each text."""


class BatchTokenizer:
    def __init__(self, folder: Path) -> None:
        self._reference = load_tokenizer(folder)
        self._fast: nanotoken.Tokenizer | None = None
        self.fallback_reason: str | None = None
        definition = json.loads(self._reference.to_str())
        self._id_type = np.uint16 if max(self._reference.get_vocab().values()) < 2**16 else np.int32
        added = sorted(definition["added_tokens"], key=lambda token: not token["special"])
        self._probes = ["東京 Café", *(f"a {token['content']} b{token['content']}c" for token in added[:200])]
        """These texts show the options that a sample of the corpus may miss."""
        # A literal "[MASK]" must be split like any text, so nanotoken is not told about the special tokens.
        definition["added_tokens"] = [token for token in definition["added_tokens"] if not token["special"]]
        definition["post_processor"] = None
        if definition["model"]["type"] != "WordPiece":  # The others have no fast encoder, which is no cause to warn.
            return
        try:
            nanotoken.set_cache_entries(CACHED_WORDS)
            self._fast = nanotoken.Tokenizer.from_json(json.dumps(definition))
        except ValueError as error:
            self.fallback_reason = f"the fast encoder does not support this tokenizer ({error})"

    def encode(self, texts: list[str]) -> Encoded:
        """Encodes the texts, after checking the fast encoder against the reference on a sample of them."""
        if self._fast:
            spread = texts[:: max(1, len(texts) // CHECKED_TEXTS)]
            sample = [*self._probes, *(text[:CHECKED_CHARACTERS] for text in spread)]
            if all(map(np.array_equal, self._encode_fast(sample), self._encode_by_reference(sample))):
                return self._encode_fast(texts)
            self._fast, self.fallback_reason = None, "the fast encoder gave other ids on a sample of this text"
        return self._encode_by_reference(texts)

    def _encode_fast(self, texts: list[str]) -> Encoded:
        assert self._fast
        ids, offsets = self._fast.backend.encode_batch(texts, add_special_tokens=False, parallel=not is_ray_task())
        return ids.astype(self._id_type), np.diff(offsets)

    def _encode_by_reference(self, texts: list[str]) -> Encoded:
        ids, lengths = [], []
        batch_of_text = np.cumsum([len(text) for text in texts]) // BATCH_CHARACTERS
        for indices in np.split(np.arange(len(texts)), np.flatnonzero(np.diff(batch_of_text)) + 1):
            encodings = self._reference.encode_batch_fast([texts[index] for index in indices], add_special_tokens=False)
            batch = [encoding.ids for encoding in encodings]
            ids.append(np.fromiter(chain.from_iterable(batch), self._id_type))
            lengths.append(np.fromiter(map(len, batch), np.int64))
        return np.concatenate(ids), np.concatenate(lengths)
