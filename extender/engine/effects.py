"""What the engine wants done. Each outcome comes back through the `Engine` method named."""

from dataclasses import dataclass

from extender.framework.adapter import BindSteps
from extender.framework.plugin import Plugin, Poll, Solve
from extender.model.plan import Plan, Victim
from extender.model.pod import Pod


@dataclass(frozen=True, slots=True)
class Bind:
    """`bind_finished`."""

    pod: Pod
    node: str
    steps: BindSteps


@dataclass(frozen=True, slots=True)
class AnswerBind:
    """The end of a bind call that needed no write."""

    uid: str
    error: str | None


@dataclass(frozen=True, slots=True)
class Settle:
    """Find out for certain whether the pod is bound: `settled`."""

    pod: Pod


@dataclass(frozen=True, slots=True)
class Wake:
    """If `awaits_wake` still holds at its turn: `wake_sent`, and perhaps `wake_failed`."""

    pod: Pod


@dataclass(frozen=True, slots=True)
class Work:
    """`work_finished`."""

    name: str
    plugin: Plugin
    job: Solve | Poll


@dataclass(frozen=True, slots=True)
class Notify:
    """A Kubernetes Event on the pod."""

    pod: Pod
    reason: str
    message: str
    warning: bool = False


@dataclass(frozen=True, slots=True)
class Nominate:
    pod: Pod
    node: str  # empty to withdraw


@dataclass(frozen=True, slots=True)
class StorePlan:
    """`plan_stored`."""

    plan: Plan


@dataclass(frozen=True, slots=True)
class DropPlan:
    name: str


@dataclass(frozen=True, slots=True)
class Evict:
    """`evicted`."""

    plan: str
    victim: Victim


@dataclass(frozen=True, slots=True)
class Report:
    """Something for the operator's log."""

    message: str
    subject: str
    error: Exception | None = None


Effect = (
    Bind
    | AnswerBind
    | Settle
    | Wake
    | Work
    | Notify
    | Nominate
    | StorePlan
    | DropPlan
    | Evict
    | Report
)
