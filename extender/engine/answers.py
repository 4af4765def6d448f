"""Filter's answers. Refusals are kept, since most pods that are refused come straight back."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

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
    """The nodes of one call, in the table's order: kube-scheduler's own varies."""

    def __init__(self, ledger: Ledger, names: Sequence[str]) -> None:
        table, self.names = ledger.table, names
        rows = table.rows_of(names)
        self.unknown: list[str] = []
        if rows.min(initial=0) < 0:
            self.unknown = [names[i] for i in (rows < 0).nonzero()[0].tolist()]
            rows = rows[rows >= 0]
        self._offered = np.zeros(table.capacity, np.bool_)
        self._offered[rows] = True
        self.nodes = View(table, self._offered.nonzero()[0])

    @cached_property
    def bits(self) -> bytes:
        return np.packbits(self._offered).tobytes()

    @cached_property
    def fingerprint(self) -> Hashable:
        return self.nodes.table.generation, self.bits, frozenset(self.unknown)

    def reasons(self, verdict: Verdict) -> dict[str, str]:
        texts = ["", *(refusal.text for refusal in verdict.refusals)]
        codes = zip(self.nodes, verdict.codes.tolist(), strict=True)
        reasons = {node.name: texts[code] for node, code in codes if code}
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
        key = offered.fingerprint, tuple(why.counts()), hash(why.codes.tobytes())
        return key, self._keep(key, lambda: offered.reasons(why))

    def _keep(self, key: Hashable, reasons: Callable[[], dict[str, str]]) -> FilterAnswer:
        if (answer := self.get(key)) is None:
            answer = self._answers[key] = FilterAnswer(unresolvable=reasons())
            if len(self._answers) > _KEPT_ANSWERS:
                self._answers.popitem(last=False)
        return answer
