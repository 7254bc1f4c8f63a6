"""Manages calendars. Every user may read and use them."""

from datetime import datetime
from typing import Annotated

from chalicelib.access import dependency_graph
from chalicelib.domain.common import ids
from chalicelib.domain.common.errors import ConflictError
from chalicelib.domain.common.json_documents import Document
from chalicelib.domain.schedules.calendars import Calendar, CalendarSpec
from chalicelib.engine.unit_of_work import UnitOfWork
from chalicelib.services.common.pagination import Page, PageQuery
from chalicelib.services.common.request_context import RequestContext, run_transaction
from chalicelib.services.common.resource_crud import ResourceCrud
from chalicelib.services.common.revisions import RevisionedView
from chalicelib.store import keys

CALENDARS = ResourceCrud("calendar", keys.CALENDARS, is_public=True)


class CalendarView(RevisionedView, CalendarSpec):
    update_time: datetime

    @classmethod
    def from_calendar(cls, calendar: Calendar) -> CalendarView:
        return cls.from_model(calendar.spec, update_time=calendar.update_time, revision=calendar.revision)


def get_calendar(context: RequestContext, name: str) -> CalendarView:
    return CalendarView.from_calendar(CALENDARS.find(context, name))


def list_calendars(context: RequestContext, query: PageQuery) -> Page[CalendarView]:
    return CALENDARS.find_page(context, query).render_items(CalendarView.from_calendar)


def create_calendar(context: RequestContext, body: CalendarSpec) -> CalendarView:
    context.require_admin()
    calendar = Calendar(id=ids.generate_id(), spec=body, update_time=context.runtime.clock.now())
    return CalendarView.from_calendar(CALENDARS.create(context, calendar))


def update_calendar(context: RequestContext, name: str, body: Annotated[Document, CalendarSpec]) -> CalendarView:
    return CalendarView.from_calendar(CALENDARS.update(context, name, body, CalendarView.from_calendar))


def delete_calendar(context: RequestContext, name: str) -> None:
    def build_unit() -> tuple[UnitOfWork, None]:
        calendar = CALENDARS.find_for_update(context, name)
        for job in dependency_graph.find_possible_dependents(context.repository, calendar.id):
            if calendar.spec.name in job.definition.skip_calendars:
                raise ConflictError(
                    f"The job {job.name!r} uses the calendar; take it out of its `skipCalendars` first."
                )
        return CALENDARS.build_deletion(context, calendar), None

    run_transaction(context.runtime, build_unit)
