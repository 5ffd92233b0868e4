"""Lists the RE2 patterns for secrets and card data. In each pattern, the first group is what must go."""

from typing import Final

SECRET_KEYS: Final = (
    *("password", "passwd", "passphrase", "passcode", "pwd", "secret", "secret string", "credential", "credentials"),
    *("authorization", "cookie", "token", "client assertion", "code verifier"),
    *(
        f"{kind} key"
        for kind in "api access account admin app auth client encryption functions license master private "  # noqa: SIM905
        "routing secret service session shared signing subscription".split()
    ),
    *(f"{kind} pass" for kind in "admin database db email ftp mail mongo mysql pg proxy redis root smtp user".split()),  # noqa: SIM905
    *(f"{kind} signature" for kind in ("amz", "goog", "shared access")),
)
"""A value is a secret if its key ends in one of these, however the words are joined."""

CARD_KEYS: Final = (
    *("cvv", "cvv2", "cvc", "cvc2", "csc", "security code", "card code", "card pin"),
    *("card verification code", "card verification value"),
)

# Providers put a fixed prefix on their keys so that scanners can find them.
_PREFIXES: Final = (
    r"[sr]k[-_]|gh[pousr]_|github_pat_|gl(?:pat|ptt|rt|dt|cbt|oas)-|gl(?:sa|c)_|hf_|api_org_|gsk_|lsv2_|ls__|npm_|xai-"
    r"|pypi-|whsec_|xox[a-z]-|xapp-|AIza|GOCSPX-|tvly-|pcsk_|pckey_|pplx-|r8_|nvapi-|csk-|fw_|jina_|tgp_v1_|e2b_"
    r"|wandb_v1_|apify_api_|bb_live_|do[opr]_v1_|shp(?:at|ss|ca|pa)_|sq0(?:atp|csp)-|sntry[su]_|lin_api_|ntn_|sbp_"
    r"|sb_secret_|pscale_(?:tkn|pw|oauth)_|pul-|rubygems_|dckr_pat_|PMAK-|NRAK-|ATATT|xkeysib-|figd_|phx_|HRKU-"
    r"|tskey-|AGE-SECRET-KEY-|pat-(?:na|eu)\d-|pylf_v\d_"
)
PREFIXED: Final = (
    rf"(?:{_PREFIXES})[\w-]{{16,}}"
    r"|(?:ya29|hv[sb]|dp\.(?:pt|st|sa)|SG)\.[\w-]{16,}(?:\.[\w-]{16,})*|1//0[\w-]{30,}"
    r"|(?:AKIA|ASIA|ABIA|ACCA)[0-9A-Z]{16}|(?:ABSK|bedrock-api-key-)[A-Za-z0-9+/]{40,}=*"
    r"|(?:dapi|fc-|key-|SK)[0-9a-f]{32}|[\w~.]{3}\dQ~[\w~.-]{31,34}|\d{8,10}:AA[\w-]{33}"
    r"|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*"
    r"|hooks\.slack\.com/[\w/]{12,}|discord(?:app)?\.com/api/webhooks/[\w/-]{20,}"
)
_WORD_START: Final = r"(?:^|[^a-zA-Z]|\\[nrt]|%[0-9A-F]{2})"
BY_PREFIX: Final = rf"{_WORD_START}({PREFIXED})"

BY_FORM: Final = (
    r"(-----BEGIN[A-Z ]* PRIVATE KEY[A-Z ]*-----(?s:.*?)(?:-----END[A-Z ]*-----|\z))",
    r"(?i:bearer)(?: +|%20)([\w.~+/-]{20,}=*|[\w.~+/-]{6,}\d[\w.~+/-]*=*)",
    r"://[^\s/:\"]*:([^\s/\"]+)@",  # The password in a URL ends at the last @.
    r"://([0-9a-f]{32,})@",
    r"(?:[?&]|&amp;|\\u0026)(?i:sig|signature)=([\w%+/=.~-]{12,})",
    r"(?:[?&]|&amp;|\\u0026)(?i:key|appid|auth|code)=([\w%+/=.~-]{20,})",
    r"curl [^\n]{0,200}?(?:-u|--user)[ =]*[\"']?[^\s:\"']*:([^\s\"'\\]+)",
    r"(?:(?:mysql\w*|mariadb) (?:[^\n]{0,200}? )?-p|sshpass -p ?|redis-cli (?:[^\n]{0,200}? )?-a "
    r"|(?:docker login|mongo(?:sh|dump|restore)?) (?:[^\n]{0,200}? )?-p )[\"']?([^\s\"'\\]+)",
    r"(?:auth=|BasicAuth\()\(?\\*[\"'][^\"'\n]*[\"'], ?\\*[\"']([^\"'\\\n]+)",
    r"(?:(?:PASSWORD|IDENTIFIED BY) ')([^'\n]+)",
    r"login \S+ password (\S+)",
    r"[A-Z0-9]_(?:PASS|PW|PAT)=[\"']?([^\s\"'\\,;&]+)",
    r"[A-Z0-9]_KEY\\*[\"']? ?[=:] ?\\*[\"']?([\w+/=.~-]{16,})",
)

_VALUE: Final = (
    r'(?:SecretStr\(|[bu])?(?:\\+"(?:[^"\\]|\\+[^"\\])+|"(?:[^"\\]|\\.)+|\\*\'(?:[^\'\\]|\\[^\'])+)'
    r"|\[[^\]]+\]|\{[^}]+\}"
    r"|(?i:(?:bearer|basic|token|digest|apikey|key) +)?[^\s\"'\\,;&{}\[\]()]+(?:; ?[a-z_][\w-]*=[^\s\"'\\,;]*)*"
)


def after_key(words: str) -> tuple[str, ...]:
    """The ways in which text gives a key its value. Here the first group is the key, and the second the value."""
    key = rf"[\w.-]*(?i:{words})"
    return (
        rf"({key})\\*[\"']?\]?[ \t]*(?:=>|:=|[:=]|%3[AD])[ \t]*({_VALUE})",  # key=value, 'key': b'value'
        rf"(?:\(|\[\[|\], ?\[)[bu]?\\*[\"']({key})\\*[\"'], ?([bu]?\\*[\"'][^\"'\\\n]+)",  # ('key', 'value')
        rf"(?:^|[\s\"'])--?({key})(?: +|\\*[\"'], ?)(\\*[\"'][^\"'\\\n]+|[^\s\"'\\-][^\s\"'\\]*)",  # --key value
        rf"<(?:\w+:)?({key})(?: [^<>]*)?>(?:<!\[CDATA\[)?([^<\]]+)(?:\]\]>)?</",  # <key>value</key>
        rf"(?:name|key)\\*[\"']?[=:] ?\\*[\"']({key})\\*[\"'],? ?\\*[\"']?value\\*[\"']?[=:] ?({_VALUE})",
    )


def in_a_sentence(words: str) -> str:
    """As in "Incorrect API key provided: 4f9a…". The caller checks that the value does not read as a word."""
    filler = r"(?i:provided|given|used|supplied|is|was|of|value)"
    return rf"([\w.-]*(?i:{words}))(?: {filler})*:? \\*[\"'`]?([^\s\"'`\\,;()\[\]{{}}<>]{{6,}})"


# Card numbers are written whole, in groups of four, or as 4-6-5 and 4-6-4. The caller checks the issuer and the sum.
_GAP: Final = r"(?:[ -]|\xc2\xa0)"
CARD_NUMBER: Final = rf"[2-6]\d{{3}}(?:\d{{9,15}}|(?:{_GAP}\d{{4}}){{3}}|{_GAP}\d{{6}}{_GAP}\d{{4,5}})"
CARD_ISSUERS: Final = (
    r"4\d{12}(?:\d{3}|\d{6})?|(?:5[0-8]\d\d|222[1-9]|22[3-9]\d|2[3-6]\d\d|27[01]\d|2720|220[0-4])\d{12}"
    r"|3[47]\d{13}|3[0689]\d{12}|35\d{14}|6\d{15}(?:\d{3})?"
)
CODE_AFTER_CARD: Final = r"[ ,|;/]{1,3}\d\d[/|-](?:20)?\d\d[ ,|;/]{1,3}(\d{3,4})\b"
"""The security code that follows a card's number and expiry date."""
SECURITY_CODE: Final = r"(?:^|[^a-zA-Z]|\\n)(?i:cv[vc]2?|security code)[^\d\n\[]{1,24}(\d{3,4})\b"
