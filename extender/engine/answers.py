"""Filter's answers. Refusals are kept, since most pods that are refused come straight back."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import repeat

import numpy as np

from extender.framework.ledger import Ledger
from extender.framework.verdict import Verdict
from extender.framework.view import View
from extender.model.refusal import Change, Refusal

UNKNOWN_NODE = Refusal("NodePool", "kubestow has not seen this node yet", Change.NODES)

_KEPT_ANSWERS = 24


@dataclass(slots=True)
class FilterAnswer:
    passed: Sequence[str] = ()
    # Named as resolvable, a node makes kube-scheduler retry in a loop. So nearly none is.
    unresolvable: Mapping[str, str] = field(default_factory=dict)
    resolvable: Mapping[str, str] = field(default_factory=dict)
    encoded: bytes | None = None  # the server's, so that a kept answer is encoded once


class Candidates:
    """The nodes of one call."""

    def __init__(self, ledger: Ledger, names: Sequence[str]) -> None:
        self._table = ledger.table
        self.names = names
        self.unknown: list[str] = []

    @cached_property
    def fingerprint(self) -> Hashable:
        """The same in any order: kube-scheduler filters nodes in parallel."""
        return len(self.names), sum(map(hash, self.names))

    @cached_property
    def nodes(self) -> View:
        if self.names is self._table.names:
            return View(self._table, self._table.rows)
        found = map(self._table.row_of.get, self.names, repeat(-1))
        rows = np.fromiter(found, np.int64, len(self.names))
        if rows.min(initial=0) < 0:
            self.unknown = [self.names[i] for i in (rows < 0).nonzero()[0].tolist()]
            rows = rows[rows >= 0]
        return View(self._table, rows)

    def reasons(self, verdict: Verdict) -> dict[str, str]:
        texts = ["", *(refusal.text for refusal in verdict.refusals)]
        known = [node.name for node in self.nodes] if self.unknown else self.names
        reasons = {
            name: texts[code]
            for name, code in zip(known, verdict.codes.tolist(), strict=True)
            if code
        }
        return reasons | dict.fromkeys(self.unknown, UNKNOWN_NODE.text)


class Refusals:
    """Pods that are refused alike share one answer."""

    def __init__(self) -> None:
        self._answers: OrderedDict[Hashable, FilterAnswer] = OrderedDict()

    def get(self, key: Hashable) -> FilterAnswer | None:
        if answer := self._answers.get(key):
            self._answers.move_to_end(key)
        return answer

    def of(self, offered: Candidates, why: Verdict | Refusal) -> tuple[Hashable, FilterAnswer]:
        if isinstance(why, Refusal):
            key: Hashable = offered.fingerprint, why
            return key, self._keep(key, lambda: dict.fromkeys(offered.names, why.text))
        codes = np.zeros(offered.nodes.table.capacity, np.int16)
        codes[offered.nodes.rows] = why.codes
        key = offered.fingerprint, tuple(why.counts()), hash(codes.tobytes())
        return key, self._keep(key, lambda: offered.reasons(why))

    def _keep(self, key: Hashable, reasons: Callable[[], dict[str, str]]) -> FilterAnswer:
        if (answer := self.get(key)) is None:
            answer = self._answers[key] = FilterAnswer(unresolvable=reasons())
            if len(self._answers) > _KEPT_ANSWERS:
                self._answers.popitem(last=False)
        return answer
