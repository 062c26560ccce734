"""A user of MinIO who has the policy that the manual prints, and no other right."""

import json
import re
from pathlib import Path

import boto3

MANUAL = Path(__file__).parents[2] / "docs/storage.md"


class DocumentedUser:
    def __init__(self, bucket):
        self.url = f"s3://{bucket}/bert"
        (text,) = re.findall(r"```json\n(\{\n  \"Version\".*?)```", MANUAL.read_text(), re.DOTALL)
        self._policy = text.replace("my-bucket", bucket)
        self._sts = boto3.Session().client("sts")

    def variables(self, without=None):
        """New temporary credentials, as environment variables. `without` names an action to take from the policy."""
        policy = json.loads(self._policy)
        for statement in policy["Statement"]:
            statement["Action"] = [action for action in statement["Action"] if action != without]
        policy["Statement"] = [statement for statement in policy["Statement"] if statement["Action"]]
        granted = self._sts.assume_role(
            RoleArn="arn:aws:iam::000000000000:role/unused", RoleSessionName="test", Policy=json.dumps(policy)
        )["Credentials"]
        return {
            "AWS_ACCESS_KEY_ID": granted["AccessKeyId"],
            "AWS_SECRET_ACCESS_KEY": granted["SecretAccessKey"],
            "AWS_SESSION_TOKEN": granted["SessionToken"],
        }
