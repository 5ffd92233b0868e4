"""Reads what names imply, and takes the ids out of them."""

import re
from functools import lru_cache
from typing import Final

_OPAQUE: Final = re.compile(
    r"[0-9a-f]{8}(?:[-_][0-9a-f]{4}){3}[-_][0-9a-f]{12}"  # A UUID,
    r"|(?<![a-z0-9])(?=[a-f]*\d)[0-9a-f]{6,}(?![a-z0-9])"  # a hex digest,
    r"|(?<![a-z0-9])(?=(?:[a-z]*\d){2}[a-z0-9]*[a-z])[a-z0-9]{12,}",  # or a random token.
    re.IGNORECASE,
)
# Numbers, dates and times, but neither a version ("v2") nor a digit inside a word ("a2a").
_NUMBER: Final = re.compile(r"(?<![vV\d])\d+(?:[-:./T]\d+)*Z?(?![a-zA-Z\d])")
_SNAPSHOT: Final = re.compile(r"(?:[-@]20\d\d-?\d\d-?\d\d|-latest|-00\d)?(?:-v\d(?::\d)?)?$")
_ORIGIN: Final = re.compile(r"^(?:[a-z-]+\.){1,2}(?=[a-z])")
_MAX_NAME: Final = 200
_SEPARATORS: Final = " _-./:#"
TRANSFER: Final = re.compile(r"transfer|hand_?off|delegate", re.IGNORECASE)
"""In the name of a tool that only hands work over."""
PASSES_ON: Final = re.compile(r"(?:transfer|hand_?off|delegate)\w*?_to_", re.IGNORECASE)
"""The same, where a mistake matters: `transfer_money` is a real tool."""


@lru_cache(maxsize=4096)
def without_ids(name: str) -> str:
    """A workflow's name: "research-q017" and "research-q204" are both "research-q*"."""
    return _NUMBER.sub("*", _OPAQUE.sub("*", name[:_MAX_NAME]))


@lru_cache(maxsize=4096)
def component_name(name: str) -> str:
    """An agent's name. Small numbers stay, because "worker_1" and "worker_2" may be different agents."""
    return re.sub(r"\d{4,}", "", _OPAQUE.sub("", name[:_MAX_NAME])).strip(_SEPARATORS) or "agent"


_ID_IN_TOOL: Final = re.compile(
    r"[0-9a-f]{8}(?:[-_][0-9a-f]{4}){3}[-_][0-9a-f]{12}|\d{4}-\d\d-\d\d(?:T[\d:.]+Z?)?"  # A UUID or a date,
    r"|(?<![a-z0-9])(?:\d{5,}|(?=[a-f]*\d)[0-9a-f]{8,}|(?=(?:[a-f]*\d+[a-f]){2})[0-9a-f]{6,})(?![a-z0-9])"  # a digest,
    r"|(?<![a-z0-9])(?=(?:[a-z]*\d+[a-z]){3})[a-z0-9]{12,}|\d{6,}",  # a random token or a long number.
    re.IGNORECASE,
)


@lru_cache(maxsize=4096)
def tool_without_ids(name: str) -> str:
    """More stays than in an agent's name, because "form_1040", "sales_2024" and "sign_ed25519" are real tools."""
    if not (found := _ID_IN_TOOL.split(name := name[:_MAX_NAME]))[1:]:
        return name
    return "".join([part.rstrip(_SEPARATORS) for part in found]).strip(_SEPARATORS) or "tool"


_PLUMBING: Final = re.compile(
    r"Runnable|Channel(?:Write|Read)|Branch<|__\w+__$|(?:GET|POST|PUT|PATCH|DELETE)\b|ai\.\w|Step \d|running .*tool"
    r"|(?i:agent|model|llm|tools?|chat|chatbot|turn|step|chain|invocation|completion|generation|retry|attempt)$"
    r"|(?:call|generate)$|\w*(?:OutputParser|PromptTemplate)\b"
    r"|(?i:(?:a?call|a?invoke|run|ask|query)_?(?:model|llm|openai)|(?:model|llm)_?(?:request|call|node))$"
    r"|execute_event_loop|\w+\.(?:a?predict|a?chat|a?complete|_\w+)$"
)


_GENERIC_WORDS: Final = frozenset(
    """agent agents assistant base call calling chat code completion default executor function graph lang llm model
    node re act react request run strands sub subagent task tool tools unknown unnamed""".split()  # noqa: SIM905
)


@lru_cache(maxsize=4096)
def is_generic(name: str) -> bool:
    """Whether a name could be any agent's, as a framework's default is. A name like `code_agent` is a person's own."""
    words = re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[^\W_]+", name)
    is_default = len(words) > 1 or name.lower() in ("task", "subagent", "default", "unknown", "unnamed")
    return is_plumbing(name) or (is_default and "_" not in name and _GENERIC_WORDS.issuperset(map(str.lower, words)))


@lru_cache(maxsize=4096)
def due(name: str | None) -> str:
    """For comparing names that differ only in case and separators."""
    return re.sub(r"[\W_]", "", str(name)).lower()


@lru_cache(maxsize=1024)
def without_snapshot(model: str) -> str:
    """A model's name without the route, region and maker before it, and the date or revision after it."""
    return _SNAPSHOT.sub("", _ORIGIN.sub("", model.lower().rpartition("/")[2]))


def is_plumbing(name: str) -> bool:
    """Whether a span is named for a framework's machinery, and not for a part of the application."""
    return bool(_PLUMBING.match(name))


_STATUS: Final = re.compile(
    r"((?:(?i:http(?:/[\d.]+)?|status(?:[ _]?code)?|code|error|response|returned|got)\W{0,3}|^\W?)"
    r"[1-5]\d\d\b(?![.,]\d| ?m?s\b)"
    r"|(?i:errno )\d+|(?<![\d.:-])\b[45]\d\d(?=:? [A-Z][a-z]))"
)
_NOISE: Final = re.compile(
    r"(?<=://)\S+?@|(?<=\?)[\w%.-]+=\S*"  # Credentials or a query in a URL,
    r"|\b0x[0-9a-f]+|\b[a-z]{2,8}[_-](?=\w*\d)\w{8,}"  # an address or a request's id,
    r"|(?<![a-z\d])\d+(?:[-:./,T]\d+)*Z?",  # or a number, with or without a unit.
    re.IGNORECASE,
)


@lru_cache(maxsize=4096)
def error_kind(message: str) -> str:
    """The message without what differs from one time to the next. A status code stays, since it says what is wrong."""
    parts = _STATUS.split(message[:_MAX_NAME].partition("\n")[0].strip())
    return "".join(part if at % 2 else _NOISE.sub("*", _OPAQUE.sub("*", part)) for at, part in enumerate(parts))


_UNAVAILABLE: Final = re.compile(
    r"timed? ?out|unavailable|overloaded|connect|rate.?limit|too many requests|\b(?:429|5\d\d)\b|internal server", re.I
)


def is_unavailable(error: str) -> bool:
    """Whether the error says that a service did not answer, rather than that it was asked wrongly."""
    return bool(_UNAVAILABLE.search(error[:1000]))


_NOT_PRODUCTION: Final = re.compile(
    r"(?<![a-z])(?:dev(?:el(?:op(?:ment)?)?)?|stag(?:e|ing)|stg|test(?:s|ing)?|qa|uat|preview|sandbox|local(?:host)?"
    r"|ci|(?:pre|non)[-_ ]?prod(?:uction)?|pr[-_ ]?\d+)(?![a-z])",
    re.IGNORECASE,
)


def environment_of(workflow: str) -> str:
    """From a workflow's name as reports give it, such as "shop/answer (staging)"."""
    return workflow.rpartition(" (")[2][:-1] if " (" in workflow and workflow.endswith(")") else ""


def is_production(environment: str) -> bool:
    """Unless its name plainly says otherwise."""
    return not _NOT_PRODUCTION.search(environment)
