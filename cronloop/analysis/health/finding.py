"""Findings: problems of one job, or of the whole mesh, to report to the operator."""

from dataclasses import dataclass

from cronloop.model import Job, format_sentence, join_sentences

RUN_FAILURE_KINDS = ("never-succeeds", "timing-out", "failing")
FAILURE_KINDS = (*RUN_FAILURE_KINDS, "not-delivered")
_NOT_RUNNING_KINDS = ("silent", "never-fires", "always-skipped", "invalid-schedule", "stuck")
# The kinds of finding that fail the daily check
BROKEN_KINDS = (
    *FAILURE_KINDS,
    *_NOT_RUNNING_KINDS,
    "auto-disabled",
    "runaway",
    "stopped",
    "unread",
)
AT_RISK_LOST_FRACTION = 0.25  # the lost fraction assigned to work that may soon be lost
_MAX_LABEL_LENGTH = 70  # in a summary
REMEDY_BY_REASON = {
    "timeout": "shorten the job, or raise its timeout",
    "delivery": "check the job's channel and recipient",
    "auth": "renew the provider's key or login",
    "quota": "raise the quota, or use less of it",
    "provider": "check the network, and the provider or service that it calls",
    "model": "give the job a model that exists and fits its prompt",
    "definition": "fix the job's definition",
    "tool": "run the command by hand, and fix the error",
    "scheduler": "restart or upgrade the scheduler",
    "other": "read its last error",
    "reply": "read its reply, which says that it failed",
}


@dataclass(frozen=True)
class FailureRise:
    """A rise in a job's failure rate: the failed fraction of runs before and after `onset`."""

    kind: str
    onset: float
    before: float
    after: float


@dataclass(frozen=True, repr=False)
class Finding:
    """One problem detected in a job or in the whole mesh."""

    kind: str
    message: str  # for a job, the text that follows its label
    job: Job | None = None  # None for a mesh-level finding
    load: float | None = None  # the affected load in s/hr, if applicable
    reason: str | None = None  # the reason for the job's latest failures or skips
    second_reason: str | None = None  # another common reason for its failures
    consecutive_errors: int | None = None
    start_time: float | None = None  # when the problem began
    failure_rise: FailureRise | None = None
    # The fraction of the job's or the mesh's work that is lost or at risk
    lost_fraction: float = 0.0
    exit_status: int | None = None
    is_hanging: bool = False  # the runs hang, so a longer timeout would not help
    is_resolved: bool = False  # the failures were in an incident, and an ok run followed
    jobs: tuple[Job, ...] = ()  # the jobs that a mesh-level finding names
    budget: str | None = None  # the budget that a mesh-level finding concerns

    def __repr__(self) -> str:
        return f"<Finding: {self.kind} on {self.job_id or 'the mesh'}>"

    @property
    def job_id(self) -> str | None:
        return self.job.id if self.job else None

    @property
    def text(self) -> str:
        """The full description. For a job, it includes the job's label and the advice."""
        return (
            join_sentences(self.job.label, self.message_with_reason, self.advice)
            if self.job
            else self.message
        )

    @property
    def summary(self) -> str:
        """One line for a notification."""
        if not self.job:
            return self.text
        details = [self.kind]
        if self.reason not in (None, "other"):
            details.append(self.reason_description)
        if self.second_reason:
            details.append(f"{self.second_reason} errors")
        if self.consecutive_errors:
            details.append(f"{self.consecutive_errors:,} in a row")
        return f"{self.job.label[:_MAX_LABEL_LENGTH]}: {', '.join(details)}"

    @property
    def reason_description(self) -> str:
        """The failure reason as an English phrase."""
        if self.reason == "tool" and self.exit_status is not None:
            return f"exit status {self.exit_status}"
        return {"tool": "a failed command", "reply": "a reply that matches failed_if"}.get(
            self.reason or "", f"{self.reason} errors"
        )

    @property
    def message_with_reason(self) -> str:
        """The message, with the failure reason appended unless the message already implies it."""
        is_implied = self.reason in (None, "other") or self.kind in ("timing-out", "not-delivered")
        reason_text = "" if is_implied else f", most recently with {self.reason_description}"
        if self.second_reason:
            reason_text += f". Some of its failures are {self.second_reason} errors"
        return f"{self.message.removesuffix('.')}{reason_text}." if reason_text else self.message

    @property
    def advice(self) -> str:
        """The recommended next step, or an empty string if there is none."""
        if self.is_resolved:
            return "That was in an incident, and it has run ok since, so it needs no repair."
        if self.kind == "repeating":
            return "Read that reply. If it means failure, add its text to failed_if in the config."
        if self.is_hanging:
            return "Find out what it waits for."
        if self.reason == "other" and self.job and not self.job.last_run.error:
            return "The log gives no reason, so look at its settings."
        reasons = filter(None, (self.reason, self.second_reason))
        return join_sentences(*(format_sentence(REMEDY_BY_REASON[reason]) for reason in reasons))
