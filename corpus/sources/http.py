"""Downloads files over HTTP, resuming where a download broke off and waiting when a server asks for it."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING

from bert_core.errors import TransientError, UserError
from bert_core.events import say
from corpus.sources.files import SourceFile

if TYPE_CHECKING:
    import httpx

CONTACT_VARIABLE = "BERT_PIPELINE_CONTACT"
TIMEOUT_SECONDS = 30.0
LONGEST_WAIT_SECONDS = 330
"""The Hub counts requests in windows of five minutes, and may ask us to wait for the next one."""
MOST_WAITS = 3
"""One request waits this many times as its server asks, and then the stage's own retries take over."""


class BusyServer(TransientError):
    """The server is reachable, but has asked us to come back later."""


class RangesIgnored(Exception):
    """The server sends whole files only."""


def user_agent() -> str:
    """Returns a user agent in the form that Wikimedia asks for, since it blocks libraries' default agents."""
    contact = os.environ.get(CONTACT_VARIABLE) or "corpus download bot for BERT pre-training"
    return f"bert-pipeline/{version('bert-pipeline')} ({contact}) httpx/{version('httpx')}"


def read_page(url: str) -> str | None:
    """Returns the text of a small page, or None if there is no such page."""
    with _get(url, {}, allowed={404}) as response:
        return None if response.status_code == 404 else response.read().decode("utf-8-sig", "replace")


def describe(url: str, timeout: float = TIMEOUT_SECONDS) -> SourceFile:
    """Finds a file's size and revision by asking for its first byte, which more servers allow than HEAD."""
    with _get(url, {"Range": "bytes=0-0"}, allowed={416}, timeout=timeout) as response:
        if response.status_code == 416:
            return SourceFile(transport="http", location=url, size=0)
        _refuse_web_page(response, url)
        revision = response.headers.get("ETag") or response.headers.get("Last-Modified")
        return SourceFile(transport="http", location=url, size=_total_size(response), revision=revision)


def append(file: SourceFile, target: Path, until: int | None, on_bytes: Callable[[], None]) -> bool:
    """Extends `target` towards byte `until`, or to the end. Returns whether the file is now whole."""
    start = target.stat().st_size
    asked = {"Range": f"bytes={start}-{'' if until is None else until - 1}"} if start or until else {}
    with _get(file.location, asked, allowed={416}, while_waiting=on_bytes) as response:
        if response.status_code == 416 and file.size is None:
            return True
        _refuse_web_page(response, file.location)
        total = _total_size(response)
        _require_same_file(response, file)
        resumed = response.status_code == 206
        if resumed and not response.headers.get("Content-Range", "").startswith(f"bytes {start}-"):
            raise TransientError(f"{file.location} answered with another range than the one asked for.")
        # A server that ignores ranges sends the file from its start; what we have already is passed over.
        position = start if resumed else 0
        with target.open("ab") as output:
            for chunk in response.iter_bytes():
                output.write(chunk[max(0, start - position) :])
                position += len(chunk)
                output.flush()
                on_bytes()
                if not resumed and until is not None and position >= until:
                    return position == (total or file.size)
    expected = total or file.size
    if expected is not None and position < min(expected, until or expected):
        raise TransientError(f"The connection to {file.location} was cut.")
    if expected is None:  # With no size to go by, the file is whole unless we got all of the range that we asked for.
        return not resumed or until is None or position < until
    return position == expected


def read_range(file: SourceFile, start: int, end: int) -> bytes:
    with _get(file.location, {"Range": f"bytes={start}-{end - 1}"}, allowed=set()) as response:
        if not response.headers.get("Content-Range", "").startswith(f"bytes {start}-"):
            raise RangesIgnored
        _require_same_file(response, file)
        return response.read()


def is_busy(status: int) -> bool:
    return status in (408, 429) or status >= 500


def wait_as_asked(headers: Mapping[str, str], url: str, while_waiting: Callable[[], None] = lambda: None) -> bool:
    """Waits for the time in Retry-After, or in the Hub's RateLimit header. Returns whether either named one."""
    from huggingface_hub.utils import parse_ratelimit_headers

    if (retry_after := headers.get("Retry-After", "")).isdecimal():
        seconds = int(retry_after)
    elif (limit := parse_ratelimit_headers(headers)) and not limit.remaining:
        seconds = limit.reset_in_seconds + 1
    else:
        return False
    seconds = min(seconds, LONGEST_WAIT_SECONDS)
    say(f"{url} limits how often it is asked. Waiting {seconds} s.")
    for _ in range(seconds):
        time.sleep(1)
        while_waiting()
    return True


@contextmanager
def _get(
    url: str,
    headers: dict[str, str],
    allowed: set[int],
    timeout: float = TIMEOUT_SECONDS,
    while_waiting: Callable[[], None] = lambda: None,
) -> Iterator[httpx.Response]:
    import httpx  # These are slow to import, and a local corpus needs neither.
    from huggingface_hub import constants, get_token

    headers = {"User-Agent": user_agent(), "Accept-Encoding": "identity", **headers}
    is_on_hub = url.startswith(f"{constants.ENDPOINT}/")
    if is_on_hub and (token := get_token()):
        headers["Authorization"] = f"Bearer {token}"  # httpx drops it on a redirect to another host.
    try:
        waits = MOST_WAITS if timeout == TIMEOUT_SECONDS else 0  # A caller with a timeout of its own will not wait.
        for waits_left in range(waits, -1, -1):
            with httpx.stream("GET", url, headers=headers, timeout=timeout, follow_redirects=True) as response:
                if not response.is_error or response.status_code in allowed:
                    yield response
                    return
            answer = f"{url} answered {response.status_code} {response.reason_phrase}."
            if not is_busy(response.status_code):
                raise UserError(f"{answer} {_way_out(response.status_code, is_on_hub=is_on_hub)}")
            if not (waits_left and wait_as_asked(response.headers, url, while_waiting)):
                raise BusyServer(answer)
    except (httpx.InvalidURL, httpx.UnsupportedProtocol, httpx.TooManyRedirects) as error:
        raise UserError(f"{url} is no URL that can be fetched: {error}") from None
    except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError) as error:
        raise TransientError(f"Cannot reach {url}: {error}.") from None
    except httpx.RequestError as error:
        raise TransientError(f"The connection to {url} was cut ({type(error).__name__}).") from None


def _way_out(status: int, *, is_on_hub: bool) -> str:
    if is_on_hub and status in (401, 403):
        return "If the data set is gated or private, accept its terms on the Hub and set HF_TOKEN."
    if status == 403 and not os.environ.get(CONTACT_VARIABLE):
        return (
            f"Wikimedia refuses clients that give no contact: put your e-mail address or URL in {CONTACT_VARIABLE}. "
            "For another server, check the URL."
        )
    return "Check the URL, or use another mirror."


def _require_same_file(response: httpx.Response, file: SourceFile) -> None:
    revision, total = response.headers.get("ETag") or response.headers.get("Last-Modified"), _total_size(response)
    if file.revision and revision and revision != file.revision:
        raise UserError(f"{file.location} changed during the run. Run again to fetch the new file.")
    if file.size is not None and total is not None and total != file.size:
        raise UserError(f"{file.location} has {total:,} bytes, and its source lists {file.size:,}. Try another mirror.")


def _refuse_web_page(response: httpx.Response, url: str) -> None:
    if response.headers.get("Content-Type", "").lower().startswith("text/html"):
        raise UserError(f"{url} is a web page, perhaps an error or a login. Give the URL of the file itself.")


def _total_size(response: httpx.Response) -> int | None:
    if response.status_code in (206, 416):
        total = re.search(r"/(\d+)$", response.headers.get("Content-Range", ""))
        return int(total[1]) if total else None
    length = response.headers.get("Content-Length", "")
    return int(length) if length.isdecimal() and "Content-Encoding" not in response.headers else None
