"""Builds the single step of an email job. It is a data task, because attachments are read from datasources."""

from chalicelib.domain.data.task_specs import MailTaskSpec, RecipientResults
from chalicelib.domain.jobs.definition import Definition
from chalicelib.domain.jobs.placeholders import substitute_placeholders
from chalicelib.domain.runs.reasons import ReasonCode
from chalicelib.domain.runs.run import Run
from chalicelib.domain.targets.fields import WORKER_ENGINE
from chalicelib.targets.task_context import Step, TaskContext, TaskSetupError, TaskSpec


def build_steps(definition: Definition, run: Run) -> list[Step]:
    return [_build_task_spec]


def _build_task_spec(context: TaskContext) -> TaskSpec:
    target = context.job.definition.email_target
    assert target
    name = target.connection or context.mail_connection
    smtp_connection = context.get_connection(name, "smtp") if name else None
    sender = smtp_connection.connection.spec.from_ if smtp_connection else context.mail_from
    if sender is None:
        raise TaskSetupError(ReasonCode.CONNECTION_UNUSABLE, "The installation has no mail sender.")
    addresses = context.resolve_addresses(target.to + target.cc)
    to, cc = ([addresses[address] for address in field if address in addresses] for field in (target.to, target.cc))
    if not addresses:
        raise TaskSetupError(ReasonCode.MAIL_FAILED, "Every recipient is a deactivated or deleted user; change `to`.")
    progress = context.run.progress
    mail_spec = MailTaskSpec(
        message_id=context.run.id,
        sender=sender,
        to=to or cc,
        cc=cc if to else [],
        omitted=[address for address in target.to + target.cc if address not in addresses],
        subject=substitute_placeholders(target.subject, context.placeholder_values),
        text=substitute_placeholders(target.text, context.placeholder_values),
        attachments={name: context.get_table_key(name) for name in target.attach},
        smtp_url=smtp_connection.connection.spec.address if smtp_connection else None,
        password=smtp_connection.secret if smtp_connection else None,
        previous_results=(progress and progress.recipients) or RecipientResults(),
    )
    return TaskSpec(WORKER_ENGINE, mail_spec)
