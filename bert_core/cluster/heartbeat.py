"""Run as a program, this tells a job that its flow is alive, for a flow that cannot write to the mailbox itself."""

import sys
import uuid

from bert_core.cluster.mailbox import HEARTBEAT, Mailbox

if __name__ == "__main__":
    Mailbox(sys.argv[1]).put(HEARTBEAT, uuid.uuid4().bytes)
