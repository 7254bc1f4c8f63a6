"""Builds the task runner of the AWS backend."""

from chalicelib.aws.s3 import S3BlobStore
from chalicelib.aws.tasks.ecs_cluster import EcsCluster
from chalicelib.aws.tasks.fargate import FargateLauncher
from chalicelib.aws.tasks.lambda_launcher import LambdaLauncher
from chalicelib.aws.tasks.runner import AwsTaskRunner
from chalicelib.wiring.config import TaskConfig


def create_aws_task_runner(config: TaskConfig) -> AwsTaskRunner:
    cluster = EcsCluster(
        name=config.cluster,
        stack=config.stack,
        subnets=config.task_subnets,
        security_group=config.task_security_group,
        public_ip=config.task_public_ip,
        execution_role=config.execution_role,
        log_group=config.task_log_group,
    )
    return AwsTaskRunner(S3BlobStore(config.bucket), FargateLauncher(cluster), LambdaLauncher(config.data_queue_url))
