"""What the processes of a test listen on."""

from contextlib import suppress
from ipaddress import ip_address

import psutil


def listening(processes):
    """Returns the addresses on which the processes accept TCP connections."""
    found = set()
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            found |= {link.laddr.ip for link in process.net_connections("tcp") if link.status == psutil.CONN_LISTEN}
    return found


def beyond_loopback(addresses):
    return {each for each in addresses if not ip_address(each.removeprefix("::ffff:")).is_loopback}
