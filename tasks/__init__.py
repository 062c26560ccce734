"""The stages as Prefect tasks. Each takes what the one before it returned, and needs an open `session`."""

from tasks.backup import backup
from tasks.balance import balance
from tasks.check import check
from tasks.download import download
from tasks.evaluate import evaluate, evaluate_model
from tasks.nightly import gate, promote
from tasks.preprocess import preprocess
from tasks.report import report
from tasks.runtime.flow_session import session
from tasks.time_loader import time_loader
from tasks.train import train

__all__ = [
    "backup",
    "balance",
    "check",
    "download",
    "evaluate",
    "evaluate_model",
    "gate",
    "preprocess",
    "promote",
    "report",
    "session",
    "time_loader",
    "train",
]
