"""The README's and the guides' commands, typed into a shell, on small files with the names that they use."""

import os
import re
import shutil

from tests.support import texts
from tests.support.commands import BIN, run
from tests.support.manual import ROOT, commands_in
from tests.support.toy_tasks import write_collection

NOT_HERE = ("wikipedia:", "modern-base", "bert-pipeline up", "bert-pipeline worker", "bert-pipeline push")
"""They need the network or a GPU, or run until they are stopped."""


def test_the_commands_work_as_written(server, folder, bucket):
    documents = texts.documents(200)
    (folder / "my-text").mkdir()
    texts.write_corpus(folder / "my-text/corpus.jsonl", documents)
    rows = [f'{number};"{text}"' for number, text in enumerate(documents)]
    (folder / "articles.csv").write_text("\r\n".join(["No;Article", *rows]), encoding="utf-8-sig")
    texts.write_labelled(folder / "labelled.csv")
    shutil.copyfile(folder / "articles.csv", folder / "new.csv")
    write_collection(folder / "collection")
    mrpc = texts.write_mrpc(folder / "mrpc")
    environment = server.environment | {
        "BERT_PIPELINE_HOME": str(folder / "home"),
        "PATH": f"{BIN}:{os.environ['PATH']}",
    }
    stand_ins = {"--steps 2000": "--steps 20", "s3://my-bucket/bert": f"s3://{bucket}/bert --mrpc {mrpc}"}

    pages = ["README.md", *(f"docs/{name}.md" for name in ("guides", "evaluation", "serving", "search", "cleaning"))]
    commands = [line for page in pages for line in commands_in(ROOT / page) if not any(map(line.count, NOT_HERE))]
    assert len(commands) > 10
    for line in commands:
        typed = re.sub("|".join(stand_ins), lambda match, known=stand_ins: known[match[0]], line)
        done = run("-c", typed, program="/bin/bash", cwd=folder, **environment)
        assert (done.status, "Traceback" in done.stderr, "Error" in done.stderr) == (0, False, False), (
            line,
            done.stderr,
        )
        if finished := re.search(r"Run (\S+) completed", done.stdout):
            stand_ins |= {"OTHER_RUN": stand_ins.get("RUN"), "RUN": finished[1]}
    reports = " ".join(report.read_text() for report in folder.glob("home/runs/adapt-*/report.html"))
    assert re.search(r"On the task labelled, [^<]*the model it started from \(\S+, 95% interval \S+ to \S+\);", reports)
    header, *labelled = (folder / "new-labelled.csv").read_text().splitlines()
    assert (header, len(labelled) >= len(documents)) == ("\ufeffNo,Article,label,score", True)
