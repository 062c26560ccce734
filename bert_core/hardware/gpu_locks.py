"""Locks this machine's GPUs, so that no two runs use the same one, whatever their workspace or user."""

import errno
import os
import socket
from time import sleep

from bert_core import pause
from bert_core.errors import Paused
from bert_core.events import say
from bert_core.hardware import devices as hardware
from bert_core.hardware.devices import ACCELERATORS

RETRY_SECONDS = 1


class GpuLocks:
    """Holds the GPUs of one run. The run keeps them between its stages, or its evaluation could wait for days."""

    def __init__(self) -> None:
        self._held: dict[int, socket.socket] = {}
        """Each lock is kept under torch's index of its device."""

    @property
    def environment(self) -> dict[str, str]:
        """Returns the variable that hides all other GPUs from a new process."""
        if not self._held:
            return {}
        devices = hardware.usable_devices()
        variable = ACCELERATORS[devices.kind].visibility_variable
        visible = os.environ.get(variable, ",".join(map(str, range(devices.number)))).split(",")
        return {variable: ",".join(visible[index].strip() for index in self._held)}

    @property
    def descriptors(self) -> list[int]:
        """A child process that inherits these file descriptors holds the locks too."""
        return [lock.fileno() for lock in self._held.values()]

    def acquire(self, least: int, most: int) -> None:
        """Waits until `least` GPUs are free, and takes up to `most`. On a machine without GPUs it does nothing."""
        if len(self._held) >= least or not (names := hardware.device_names()):
            return
        least, has_told = min(least, len(names)), False
        self.release()
        while True:
            for index, name in enumerate(names):
                if len(self._held) < most and (lock := _try_lock(name)):
                    self._held[index] = lock
            if (free := len(self._held)) >= least:
                return
            self.release()  # Two runs that each kept some GPUs would wait for each other for ever.
            if pause.is_requested():
                raise Paused("Paused while waiting for a GPU. The same command continues from there.")
            if not has_told:
                say(f"Waiting for another run's GPUs: this one needs {least}, and {free} of {len(names)} are free")
                has_told = True
            sleep(RETRY_SECONDS)

    def release(self) -> None:
        while self._held:
            self._held.popitem()[1].close()


def _try_lock(device: str) -> socket.socket | None:
    """Locks a device by binding one of Linux's abstract sockets, or returns None if another process has done so.

    All users see such a lock, it needs no shared file, it survives `exec`, and it is freed when its holder dies.
    """
    lock = socket.socket(socket.AF_UNIX)
    try:
        lock.bind(f"\0bert-pipeline/{device}")
    except OSError as error:
        lock.close()
        if error.errno != errno.EADDRINUSE:
            raise
        return None
    lock.set_inheritable(True)
    return lock
