"""Times the way from text to balanced shards against LDDL and `datasets`, each on one core and in turn.

    python -m venv hf && hf/bin/pip install datasets 'tokenizers<0.24'
    micromamba create -p ./lddl -c conda-forge python=3.8 pip mpi4py mpich nltk_data pytorch-cpu
    lddl/bin/pip install --no-deps lddl==0.1.0
    lddl/bin/pip install 'dask[complete]==2021.7.1' pyarrow==14.0.1 transformers==4.16.2 tokenizers==0.11.6
    lddl/bin/pip install pandas==1.3.5 numpy==1.22.4 nltk==3.6.7 click==8.0.4 bokeh==2.4.3
    python benchmarks/preprocess.py --data DIR --datasets-python hf/bin/python --lddl-python lddl/bin/python [--json]

DIR holds `text/enwiki-doc` and `formats/google-bert/vocab.txt`. A case runs only if its peer's Python is given. Both
cases write 4 shuffled shards, and take the median of three rounds. `chunks-512` leaves out imports on both sides.
`pairs-512` times whole processes that make pairs with stored masks, 5 duplicates and bins of 64.
Our time includes deduplication and checksums, but neither Prefect nor the search for dev sentences.
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from common import HERE, VOCABULARY, Timed, arguments, compared, in_turn, report, run_on_one_core, wikipedia_documents

from bert_core.storage.store import Store
from corpus.tokenizer.files import TOKENIZER_FILE
from corpus.tokenizer.importing import import_tokenizer

PAIRS = ["objective=mlm-nsp", "length=512", "bin_size=64", "static_masks=true", "duplicates=5"]
CHUNKS = ["objective=mlm", "length=512"]
SHARDS, ROUNDS = 4, 3
LDDL_BALANCE_SECONDS = 120


def ours(source: Path, vocabulary: Path, work: Path, sample_settings: list[str]) -> Timed:
    """Runs our stages on an empty store. The process prints its time without its imports."""
    shutil.rmtree(work, ignore_errors=True)
    settings = [f"balance.shards={SHARDS}", *(f"samples.{setting}" for setting in sample_settings)]
    return run_on_one_core([sys.executable, HERE / "data_stages.py", source, vocabulary, work, *settings])


def lddl(python: Path, source: Path, vocabulary: Path, work: Path) -> float:
    """Times LDDL's whole processes, since its scheduler's start cannot be told from its work."""
    shutil.rmtree(work, ignore_errors=True)
    command = [python.with_name("preprocess_bert_pretrain"), "--wikipedia", source.parents[1], "--sink", work]
    command += ["--vocab-file", vocabulary, "--target-seq-length", "512", "--bin-size", "64", "--masking"]
    command += ["--duplicate-factor", "5", "--sample-ratio", "1.0", "--num-blocks", str(2 * SHARDS)]
    seconds = run_on_one_core([*command, "--schedule", "local", "--local-n-workers", "1"]).seconds
    try:
        balance = [python.with_name("balance_dask_output"), "--indir", work, "--num-shards", str(SHARDS)]
        return seconds + run_on_one_core(balance, timeout=LDDL_BALANCE_SECONDS).seconds
    except subprocess.TimeoutExpired:
        print("LDDL's balancer did not end, as happens with some row counts. Its time is left out.", file=sys.stderr)
        return seconds


def datasets(python: Path, source: Path, tokenizer: Path, work: Path) -> float:
    """Returns the time that the peer reports, which leaves out its imports."""
    shutil.rmtree(work, ignore_errors=True)
    return float(run_on_one_core([python, HERE / "peers/datasets_chunks.py", source, tokenizer, work]).output)


def main() -> None:
    options = arguments(__doc__, "--datasets-python", "--lddl-python")
    vocabulary = options.data / VOCABULARY
    results: list[dict[str, Any]] = []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        source = folder / "source/en/0.txt"
        source.parent.mkdir(parents=True)
        documents = enumerate(wikipedia_documents(options.data))
        source.write_text("\n".join(f"wiki-{number} {' '.join(text.split())}" for number, text in documents), "utf-8")
        megabytes = source.stat().st_size / 1e6
        our_work, their_work = folder / "ours", folder / "theirs"
        if options.datasets_python:
            tokenizer = import_tokenizer(Store(folder / "store"), str(vocabulary)).read_file(TOKENIZER_FILE)
            seconds = in_turn(
                ROUNDS,
                lambda: float(ours(source, vocabulary, our_work, CHUNKS).output),
                lambda: datasets(options.datasets_python, source, tokenizer, their_work),
            )
            results.append(compared("chunks-512", "datasets", megabytes, *seconds))
        if options.lddl_python:
            seconds = in_turn(
                ROUNDS,
                lambda: ours(source, vocabulary, our_work, PAIRS).seconds,
                lambda: lddl(options.lddl_python, source, vocabulary, their_work),
            )
            results.append(compared("pairs-512", "lddl", megabytes, *seconds))
    report(results, options.json)


if __name__ == "__main__":
    main()
