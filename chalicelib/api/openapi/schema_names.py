"""Maps each class to its published schema name. Generated clients use these names, so they must not change."""

from chalicelib.api.openapi.schemas import JsonSchema
from chalicelib.api.problem_details import FieldError, ProblemDetails
from chalicelib.domain.alerts.deliveries import DeliveryState, Event, WebhookSpec
from chalicelib.domain.alerts.health import EventType
from chalicelib.domain.data.task_specs import Column
from chalicelib.domain.jobs.definition import Alert, Definition
from chalicelib.domain.jobs.job import JobState
from chalicelib.domain.resources.settings import Settings
from chalicelib.domain.runs.attempts import Attempt
from chalicelib.domain.runs.reasons import Reason, ReasonCode
from chalicelib.domain.runs.retry_policy import RetryPolicy
from chalicelib.domain.runs.run import MissedSlots
from chalicelib.domain.runs.states import AttemptOutcome, RunState, Trigger
from chalicelib.domain.schedules.backfills import BackfillState
from chalicelib.domain.schedules.calendars import CalendarSpec, Period, Window
from chalicelib.domain.schedules.schedule import Schedule
from chalicelib.domain.security.permissions import Permission
from chalicelib.domain.security.users import Profile
from chalicelib.domain.targets.aws import AwsTarget
from chalicelib.domain.targets.email import EmailTarget
from chalicelib.domain.targets.fields import Publish
from chalicelib.domain.targets.flow import FlowTarget, Node
from chalicelib.domain.targets.group import Cell, FlowGroupTarget
from chalicelib.domain.targets.http import HttpTarget
from chalicelib.domain.targets.script import ScriptTarget
from chalicelib.domain.targets.sql import DatasourceTarget, SqlScriptTarget
from chalicelib.services.alerts.deliveries import DeliveryQuery, DeliveryView
from chalicelib.services.alerts.webhooks import CreatedWebhookView, WebhookView
from chalicelib.services.common.pagination import Page, PageQuery
from chalicelib.services.identity.folders import FolderView
from chalicelib.services.identity.grants import CurrentUserView, GrantQuery, GrantRequest, GrantView
from chalicelib.services.identity.tokens import NewToken, SignInLink, TokenRequest, TokenView
from chalicelib.services.identity.users import UserView
from chalicelib.services.jobs.create import NewJob
from chalicelib.services.jobs.lifecycle import PauseRequest
from chalicelib.services.jobs.ownership_transfer import OwnershipTransferResult, SkippedJob
from chalicelib.services.jobs.search import JobQuery
from chalicelib.services.jobs.signing import KeyRotationRequest, SigningKeyView
from chalicelib.services.jobs.update import JobUpdateQuery
from chalicelib.services.jobs.views import AutoPauseView, JobView, LastAttempt, PauseReason, RecentRun, UpdatedJobView
from chalicelib.services.manifests import export
from chalicelib.services.manifests.apply import ApplyRequest, ApplyResult
from chalicelib.services.manifests.entries import DatasourceEntry, Manifest
from chalicelib.services.manifests.export import ManifestExport
from chalicelib.services.manifests.imports import (
    CrontabConversion,
    CrontabRequest,
    EventBridgeConversion,
    EventBridgeRequest,
    SkippedLine,
    SkippedSchedule,
)
from chalicelib.services.manifests.plan import ManifestPlan, PlanRequest
from chalicelib.services.manifests.steps import ManifestProblem, PlanStep
from chalicelib.services.resources.connections import ConnectionTestResult, ConnectionView, NewConnection
from chalicelib.services.resources.datasources import DatasourceDownloadQuery, DatasourceQuery, DatasourceView
from chalicelib.services.resources.environments import EnvironmentView, NewEnvironment
from chalicelib.services.runs.backfills import BackfillRequest, BackfillView
from chalicelib.services.runs.callbacks import CallbackReport, CallbackResponse
from chalicelib.services.runs.commands import RerunRequest, RunRequest
from chalicelib.services.runs.queries import CellRunView, LogQuery, RunLog, RunQuery, RunView
from chalicelib.services.schedules.calendars import CalendarView
from chalicelib.services.schedules.load_forecast import (
    LoadQuery,
    LoadView,
    StartCount,
    StartingJob,
    StartingJobQuery,
    SuggestionView,
)
from chalicelib.services.schedules.preview import PreviewRequest, SchedulePreview, SkippedSlot
from chalicelib.services.system import audit
from chalicelib.services.system.audit import AuditQuery, AuditView
from chalicelib.services.system.health import HealthView
from chalicelib.services.system.settings import SettingsView

SCHEMA_NAMES: dict[object, str] = {
    CallbackResponse: "Acknowledgement",
    Alert: "Alert",
    ApplyResult: "Applied",
    ApplyRequest: "ApplyRequest",
    Attempt: "Attempt",
    AuditView: "Audit",
    AuditQuery: "AuditQuery",
    AwsTarget: "AwsTarget",
    BackfillView: "Backfill",
    BackfillRequest: "BackfillRequest",
    BackfillState: "BackfillState",
    CalendarView: "Calendar",
    CalendarSpec: "CalendarSpec",
    Cell: "Cell",
    CellRunView: "CellRun",
    ReasonCode: "Code",
    Column: "Column",
    ConnectionView: "Connection",
    CrontabConversion: "CrontabConversion",
    CrontabRequest: "CrontabRequest",
    DatasourceView: "Datasource",
    DatasourceEntry: "DatasourceEntry",
    DatasourceQuery: "DatasourceQuery",
    DatasourceTarget: "DatasourceTarget",
    Definition: "Definition",
    DeliveryView: "Delivery",
    DeliveryQuery: "DeliveryQuery",
    DeliveryState: "DeliveryState",
    DatasourceDownloadQuery: "DownloadQuery",
    JobUpdateQuery: "EditQuery",
    UpdatedJobView: "EditedJob",
    EmailTarget: "EmailTarget",
    AttemptOutcome: "Ending",
    EnvironmentView: "Environment",
    Event: "Event",
    EventBridgeConversion: "EventBridgeConversion",
    EventBridgeRequest: "EventBridgeRequest",
    EventType: "EventType",
    audit.AuditExportQuery: "ExportQuery",
    export.ManifestExportQuery: "ExportQuery",
    ManifestExport: "Exported",
    FieldError: "FieldError",
    ManifestProblem: "FileProblem",
    FlowGroupTarget: "FlowGroupTarget",
    FlowTarget: "FlowTarget",
    FolderView: "Folder",
    GrantView: "Grant",
    GrantQuery: "GrantQuery",
    GrantRequest: "GrantRequest",
    HealthView: "Health",
    HttpTarget: "HttpTarget",
    JobView: "Job",
    JobQuery: "JobQuery",
    JobState: "JobState",
    JsonSchema: "JsonSchema",
    SigningKeyView: "Key",
    LastAttempt: "LastAttempt",
    SkippedJob: "LeftAlone",
    LoadView: "Load",
    LoadQuery: "LoadQuery",
    LogQuery: "LogQuery",
    Manifest: "Manifest",
    CurrentUserView: "Me",
    MissedSlots: "MissedSlots",
    NewConnection: "NewConnection",
    NewEnvironment: "NewEnvironment",
    NewJob: "NewJob",
    NewToken: "NewToken",
    CreatedWebhookView: "NewWebhook",
    Node: "Node",
    Page: "Page",
    PageQuery: "PageQuery",
    PauseReason: "PauseReason",
    PauseRequest: "PauseRequest",
    Period: "Period",
    ManifestPlan: "Plan",
    PlanRequest: "PlanRequest",
    SchedulePreview: "Preview",
    PreviewRequest: "PreviewRequest",
    ProblemDetails: "Problem",
    Profile: "Profile",
    Publish: "Publish",
    Reason: "Reason",
    RecentRun: "RecentRun",
    CallbackReport: "Report",
    RerunRequest: "RerunRequest",
    RetryPolicy: "RetryPolicy",
    Permission: "Right",
    KeyRotationRequest: "Rotation",
    RunView: "Run",
    RunLog: "RunLog",
    RunQuery: "RunQuery",
    RunRequest: "RunRequest",
    RunState: "RunState",
    Schedule: "Schedule",
    ScriptTarget: "ScriptTarget",
    Settings: "Settings",
    SettingsView: "Settings",
    SignInLink: "SignInLink",
    SkippedLine: "SkippedLine",
    SkippedSchedule: "SkippedSchedule",
    SkippedSlot: "SkippedSlot",
    SqlScriptTarget: "SqlScriptTarget",
    StartingJob: "StartingJob",
    StartingJobQuery: "StartingQuery",
    StartCount: "Starts",
    PlanStep: "Step",
    SuggestionView: "Suggestion",
    AutoPauseView: "SwitchedOff",
    OwnershipTransferResult: "TakeOver",
    TokenView: "Token",
    TokenRequest: "TokenRequest",
    ConnectionTestResult: "Trial",
    Trigger: "Trigger",
    UserView: "User",
    WebhookView: "Webhook",
    WebhookSpec: "WebhookSpec",
    Window: "Window",
}
