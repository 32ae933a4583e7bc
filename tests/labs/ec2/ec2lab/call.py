"""Make one call with boto3 and print its reply. Run as: call DIR OPERATION [JSON]."""

import json
import sys
from pathlib import Path

import boto3
from botocore.config import Config

from .facts import Lab


def main(folder: str, operation: str, arguments: str = "{}") -> None:
    lab = Lab.load(Path(folder))
    client = boto3.client(
        "ec2",
        endpoint_url=lab.endpoint,
        region_name=lab.region,
        aws_access_key_id=lab.access_key_id,
        aws_secret_access_key=lab.secret_access_key,
        config=Config(retries={"mode": "standard", "max_attempts": 10}),
    )
    print(json.dumps(getattr(client, operation)(**json.loads(arguments)), default=str))


if __name__ == "__main__":
    main(*sys.argv[1:])
