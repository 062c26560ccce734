"""Tables as users save them."""

import csv
import io


def table(rows, separator=",", encoding="utf-8"):
    csv.writer(buffer := io.StringIO(), delimiter=separator).writerows(rows)
    return buffer.getvalue().encode(encoding)
