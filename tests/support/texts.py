"""Small inputs, made from a toy grammar that a two-layer model can learn."""

import json
import random
from xml.sax.saxutils import escape

SUBJECTS = {
    "baker": ("bakes", "bread"),
    "sailor": ("steers", "boats"),
    "farmer": ("grows", "wheat"),
    "painter": ("paints", "walls"),
    "teacher": ("marks", "essays"),
    "miner": ("digs", "coal"),
}
ADJECTIVES = ["old", "young", "quiet", "busy", "tall", "tired"]
PLACES = ["harbour", "village", "valley", "market", "city", "forest"]
WORDS = ["the", "near", ".", *SUBJECTS, *(word for pair in SUBJECTS.values() for word in pair), *ADJECTIVES, *PLACES]
VOCABULARY = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "[", "]", "mask", "sep", "##s", *WORDS]
SCRIPTS = {
    "ko": "빵집 주인은 매일 아침 빵을 굽는다",
    "hi": "किसान गाँव में गेहूँ उगाता है",
    "th": "ชาวนาปลูกข้าวที่หมู่บ้าน ริมน้ำ",
    "vi": "người thợ sơn những bức tường cũ",
    "ru": "её новый чайник стоит на столе",
}


def sentence(draw, subject=None):
    subject = subject or draw.choice(list(SUBJECTS))
    verb, thing = SUBJECTS[subject]
    place = f" near the {draw.choice(PLACES)}" if draw.random() < 0.7 else ""
    return f"The {draw.choice(ADJECTIVES)} {subject} {verb} {thing}{place}."


def documents(count, seed=0):
    draw = random.Random(seed)
    return [" ".join(sentence(draw) for _ in range(draw.randint(3, 12))) for _ in range(count)]


def write_corpus(path, texts):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    return path


def write_vocabulary(folder, tokens=VOCABULARY):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "vocab.txt").write_text("\n".join(tokens) + "\n")
    return folder / "vocab.txt"


def mrpc_rows(count, seed=0):
    """Returns rows in MRPC's columns. The label is whether the first sentence is about a baker, sailor or farmer."""
    draw = random.Random(seed)
    subjects = [draw.choice(list(SUBJECTS)) for _ in range(count)]
    return [
        (
            int(subject in ("baker", "sailor", "farmer")),
            f"{seed}1{row}",
            f"{seed}2{row}",
            sentence(draw, subject),
            sentence(draw),
        )
        for row, subject in enumerate(subjects)
    ]


def mrpc_tsv(rows):
    return "Quality\t#1 ID\t#2 ID\t#1 String\t#2 String\n" + "".join("\t".join(map(str, row)) + "\n" for row in rows)


def write_mrpc(folder, train=96, dev=32):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "train.tsv").write_text(mrpc_tsv(mrpc_rows(train, seed=1)))
    (folder / "dev.tsv").write_text(mrpc_tsv(mrpc_rows(dev, seed=2)))
    return folder


def page(number, text, namespace=0, extra=""):
    revision = f"<revision><id>9{number}</id><text>{escape(text)}</text></revision>"
    return f"<page><title>Page {number}</title><ns>{namespace}</ns><id>{number}</id>{extra}{revision}</page>\n"


def dump(texts):
    pages = "".join(page(number, text) for number, text in enumerate(texts, 1))
    return f"<mediawiki>\n{pages}</mediawiki>\n".encode()


def write_labelled(path):
    """Writes a task as a spreadsheet saves it. Its texts are too short for a document to count as quoting them."""
    starts = [" ".join(text.split()[: 3 + 3 * (number % 2)]) for number, text in enumerate(documents(120))]
    rows = [f'"{text}";{"Long" if number % 2 else "Short"}' for number, text in enumerate(starts)]
    path.write_text("\r\n".join(["Text;Label", *rows]), encoding="utf-8-sig")
    return path
