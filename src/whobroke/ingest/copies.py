"""Keeps one copy of each span and score, however often they came."""

from collections import defaultdict
from collections.abc import Iterable
from operator import attrgetter

from whobroke.ingest.formats.logs import ABOUT_TRACE, SCORE_ID, SCORE_UPDATED
from whobroke.model.pulling import PULLED
from whobroke.model.telemetry import Event, Remark, Span, Telemetry


def merged(items: list[Telemetry]) -> tuple[dict[str, Span], list[Event]]:
    """The spans, with their remarks, by trace id and span id joined; and the events that belong to none."""
    spans: dict[str, Span] = {}
    remarks: list[Remark] = []
    pulled: list[Span] = []
    for item in items:
        if isinstance(item, Remark):
            remarks.append(item)
        elif PULLED in item.attributes:
            pulled.append(item)
        elif (known := spans.setdefault(item.trace_id + item.span_id, item)) is not item:
            spans[item.trace_id + item.span_id] = _joined(known, item)
    if pulled:
        spans = _with_pulled(spans, pulled)
    return spans, _attach(remarks, spans) if remarks else []


def _joined(one: Span, other: Span) -> Span:
    """A span sent twice, or in halves. The more finished copy wins, whichever came first."""
    lesser, span = sorted((one, other), key=lambda each: (each.end, len(each.attributes), len(each.events)))
    span.attributes = lesser.attributes | span.attributes
    span.name, span.parent_id = span.name or lesser.name, span.parent_id or lesser.parent_id
    span.error = lesser.error if span.error is None else span.error
    span.events, span.resource = span.events or lesser.events, span.resource or lesser.resource
    return span


def _with_pulled(sent: dict[str, Span], pulled: list[Span]) -> dict[str, Span]:
    """A span as it was sent beats another tool's rendering of it, and of two renderings the later one stands."""
    latest: dict[str, Span] = {}
    for span in pulled:
        if span.end or not (known := latest.get(span.trace_id + span.span_id)) or not known.end:
            latest[span.trace_id + span.span_id] = span
    roots = {_likeness(span) for span in latest.values()}
    if latest.keys().isdisjoint(sent) and not roots.isdisjoint(map(_likeness, sent.values())):
        # The tool gave the spans ids of its own, and its scores name those.
        return latest if any(span.end and not span.parent_id for span in latest.values()) else sent
    return latest | sent


def _likeness(span: Span) -> tuple[str, str]:
    return span.trace_id, span.name


def _attach(remarks: list[Remark], spans: dict[str, Span]) -> list[Event]:
    added: defaultdict[str, list[Event]] = defaultdict(list)
    for remark in {repr(remark): remark for remark in _current(remarks)}.values():
        if remark.event.name != ABOUT_TRACE:
            added[remark.trace_id + remark.span_id].append(remark.event)
    about = {remark.trace_id: remark.event.attributes for remark in remarks if remark.event.name == ABOUT_TRACE}
    for span in spans.values() if about else ():
        if span.trace_id + span.parent_id not in spans:
            span.attributes = span.attributes | about.get(span.trace_id, {})
    loose: list[Event] = []
    for key, events in sorted(added.items()):
        events.sort(key=attrgetter("time"))
        if holder := spans.get(key):
            holder.events = [*holder.events, *(event for event in events if event not in holder.events)]
        else:
            loose += events
    return loose


def _current(remarks: list[Remark]) -> Iterable[Remark]:
    """Of a score that was edited, only its last state, which then counts as the same score without an id would."""
    latest: dict[str, Remark] = {}
    for remark in remarks:
        if (name := remark.event.attributes.get(SCORE_ID)) is None:
            yield remark
        elif (known := latest.get(str(name))) is None or _updated(known) <= _updated(remark):
            latest[str(name)] = remark
    for remark in latest.values():
        event = remark.event
        plain = {key: value for key, value in event.attributes.items() if key not in (SCORE_ID, SCORE_UPDATED)}
        yield Remark(remark.trace_id, remark.span_id, Event(event.name, event.time, plain))


def _updated(remark: Remark) -> int:
    return time if type(time := remark.event.attributes.get(SCORE_UPDATED)) is int else 0
