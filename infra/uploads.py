"""Uploads a package to the S3 bucket from which CloudFormation reads it."""

import hashlib
from pathlib import Path
from typing import Any

import boto3
from botocore.exceptions import ClientError

from infra.package import TEMPLATE_FILE
from infra.template import KEY_PREFIX


class CodeBucket:
    def __init__(self, session: boto3.Session, name: str | None) -> None:
        """Use the bucket `name`.

        If it is None, use the bucket that all stacks of the account and region share, and create it if necessary.
        """
        self._s3 = session.client("s3")
        account_id = session.client("sts").get_caller_identity()["Account"]
        self.name = name or f"slotwise-code-{account_id}-{session.region_name}"
        # The default name is predictable. Another account could create that bucket first, and would then control the
        # code that the stack runs.
        self._owner_arguments: dict[str, Any] = {} if name else {"ExpectedBucketOwner": account_id}
        if not name and not _is_present(self._s3.head_bucket, Bucket=self.name, **self._owner_arguments):
            print(f"Creating the bucket {self.name}", flush=True)
            location_arguments: dict[str, Any] = {
                "CreateBucketConfiguration": {"LocationConstraint": session.region_name}
            }
            self._s3.create_bucket(
                Bucket=self.name, **({} if session.region_name == "us-east-1" else location_arguments)
            )

    def upload_package(self, package_directory: Path) -> str:
        """Upload the zip files and the template in `package_directory`, and return the template's URL."""
        for archive in sorted(package_directory.glob("*.zip")):
            self._upload_if_missing(archive, KEY_PREFIX + archive.name)
        digest = hashlib.sha256((package_directory / TEMPLATE_FILE).read_bytes()).hexdigest()
        key = f"{KEY_PREFIX}template-{digest[:16]}.json"
        self._upload_if_missing(package_directory / TEMPLATE_FILE, key)
        meta = self._s3.meta
        suffix = "amazonaws.com.cn" if meta.partition == "aws-cn" else "amazonaws.com"
        return f"https://s3.{meta.region_name}.{suffix}/{self.name}/{key}"

    def _upload_if_missing(self, file: Path, key: str) -> None:
        if not _is_present(self._s3.head_object, Bucket=self.name, Key=key, **self._owner_arguments):
            print(f"Uploading {file.name} ({file.stat().st_size / 1e6:.1f} MB)", flush=True)
            with file.open("rb") as content:
                self._s3.put_object(Bucket=self.name, Key=key, Body=content, **self._owner_arguments)


def _is_present(head_operation: Any, **request: Any) -> bool:
    try:
        head_operation(**request)
    except ClientError as error:
        if error.response["ResponseMetadata"]["HTTPStatusCode"] == 404:
            return False
        error.add_note(f"The bucket is {request['Bucket']}. If it is not yours, name one that is with CodeBucket=NAME.")
        raise
    return True
