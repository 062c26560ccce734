import pytest

from corpus.tokenizer.importing import import_tokenizer
from tests.support import texts


@pytest.fixture
def tokenizer(store, tmp_path):
    return import_tokenizer(store, str(texts.write_vocabulary(tmp_path))).folder
