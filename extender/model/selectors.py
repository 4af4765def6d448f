"""Label selectors, node affinity and tolerations, with Kubernetes' own meanings."""

from collections.abc import Iterable, Mapping

from msgspec import Struct

from extender.model import wire


class Requirement(Struct, frozen=True, gc=False):
    key: str
    operator: str
    values: frozenset[str] = frozenset()

    def matches(self, labels: Mapping[str, str]) -> bool:
        value = labels.get(self.key)
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
            case "Gt" | "Lt" if value is not None:
                try:
                    (bound,) = map(int, self.values)
                    return int(value) > bound if self.operator == "Gt" else int(value) < bound
                except ValueError:
                    return False
        return False


Selector = tuple[Requirement, ...]


class NodeTerm(Struct, frozen=True, gc=False):
    labels: Selector
    fields: Selector


# Any one term is enough.
NodeTerms = tuple[NodeTerm, ...]


def selects(selector: Selector, labels: Mapping[str, str]) -> bool:
    return all(requirement.matches(labels) for requirement in selector)


def terms_match(terms: NodeTerms, name: str, labels: Mapping[str, str]) -> bool:
    return any(
        (term.labels or term.fields)  # An empty term selects nothing.
        and selects(term.labels, labels)
        and selects(term.fields, {"metadata.name": name})
        for term in terms
    )


def tolerates(tolerations: Iterable[wire.Toleration], taint: wire.Taint) -> bool:
    return any(
        each.effect in ("", taint.effect)
        and each.key in ("", taint.key)
        and (each.operator == "Exists" or each.value == taint.value)
        for each in tolerations
    )


def equal_to(labels: Mapping[str, str] | None) -> Selector:
    return tuple(
        Requirement(key, "In", frozenset([value])) for key, value in sorted((labels or {}).items())
    )


def read_selector(selector: wire.LabelSelector) -> Selector:
    return equal_to(selector.match_labels) + _read_expressions(selector.match_expressions)


def read_terms(selector: wire.NodeSelector) -> NodeTerms:
    return tuple(
        NodeTerm(_read_expressions(term.match_expressions), _read_expressions(term.match_fields))
        for term in selector.node_selector_terms or ()
    )


def _read_expressions(expressions: list[wire.Expression] | None) -> Selector:
    return tuple(
        Requirement(each.key, each.operator, frozenset(each.values or ()))
        for each in expressions or ()
    )
