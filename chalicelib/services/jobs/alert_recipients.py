"""Rejects a change of author that would leave a job's failure alerts without a recipient."""

from chalicelib.domain.common.errors import ConflictError
from chalicelib.domain.jobs.job import Job
from chalicelib.domain.resources.settings import InstallationSettings
from chalicelib.engine.alerts.routing import has_mail_sender, list_administrator_addresses
from chalicelib.services.common.request_context import RequestContext
from chalicelib.store import keys


def check_author_change(
    context: RequestContext, installation: InstallationSettings, previous_job: Job, job: Job
) -> None:
    """Raise a conflict if making the caller the author of `job` would stop its alert emails."""
    alert = job.definition.alert
    uses_author_address = alert.emails is None and (alert.connection or has_mail_sender(context.runtime, installation))
    if job.author.id != previous_job.author.id and uses_author_address:
        check_new_author_address(context, previous_job.author.id)


def check_new_author_address(context: RequestContext, previous_author_id: str) -> None:
    """Raise a conflict if the previous author had an email address, but the caller and the administrators have none."""
    if context.user.profile.email or list_administrator_addresses(context.repository):
        return
    previous_author = context.repository.get(keys.build_user_key(previous_author_id))
    if previous_author is None or previous_author.profile.email:
        name = context.user.name
        raise ConflictError(
            f"{name} would become the author but has no `email`, nor has any administrator, so failures would be mailed"
            f" to nobody. Have an administrator set the `email` of {name}, or set the job's `alert.emails`."
        )
