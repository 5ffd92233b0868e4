import json
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from whobroke.ingest.assemble import assemble
from whobroke.ingest.contacts import without_contacts
from whobroke.ingest.files import Reading, read_telemetry
from whobroke.ingest.grouping import Grouper
from whobroke.ingest.redaction import Redactor, placeholder
from whobroke.ingest.shapes import Shaper
from whobroke.model.errors import InputError
from whobroke.model.live_settings import PrivacySettings
from whobroke.model.settings import Settings
from whobroke.model.telemetry import Event, Remark, Span
from whobroke.signals.cost import totals

RECORDINGS = sorted((Path(__file__).parents[1] / "data/frameworks").glob("*/*.otlp.json.gz"))
KEY = "sk-ant-api03-" + "Xy9" * 10
USUAL = Redactor(PrivacySettings())


def cleaned(attributes, cleaner=USUAL):
    cleaner.clean([span := Span("t", "s", "", "name", 1, 2, attributes, {})])
    return span.attributes


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"my key is {KEY}.", "my key is [redacted]."),
        (f'{{"cut": "off\\n{KEY}', '{"cut": "off\\n[redacted]'),
        ("id AKIA" + "A1" * 8, "id [redacted]"),
        ("eyJ" + "a" * 12 + "." + "b" * 12 + ".c", "[redacted]"),
        ("Authorization: Bearer abc", "Authorization: [redacted]"),
        ("use bearer a1b2c3d4e5", "use bearer [redacted]"),
        ("postgres://app:hunter2@db/main", "postgres://app:[redacted]@db/main"),
        ("GET /q?city=Oslo&api_key=hunter2&n=1", "GET /q?city=Oslo&api_key=[redacted]&n=1"),
        ("DB_PASSWORD=hunter2 run", "DB_PASSWORD=[redacted] run"),
        ("GITHUB_TOKEN=hunter2", "GITHUB_TOKEN=[redacted]"),
        ("password  =  hunter2", "password  =  [redacted]"),
        ("Cookie: a=1; session=hunter2", "Cookie: [redacted]"),
        ("{'password': 'hunter 2', 'n': 1}", "{'password': '[redacted]', 'n': 1}"),
        ('sent {\\"apiKey\\": \\"hunter 2\\"} twice', 'sent {\\"apiKey\\": \\"[redacted]\\"} twice'),
        ("a\n-----BEGIN RSA PRIVATE KEY-----\nMIIE\n-----END RSA PRIVATE KEY-----\nb", "a\n[redacted]\nb"),
        ('{"pass\\u0077ord": 1234}', '{"password": "[redacted]"}'),
        ('{"note": "password: hunter2", "note": "x"}', '{"note": "x"}'),
        ('[{"name": "X-Api-Key", "value": "hunter2"}]', '[{"name": "X-Api-Key", "value": "[redacted]"}]'),
    ],
)
def test_common_secrets_go(text, expected):
    assert cleaned({"input.value": text}) == {"input.value": expected}
    assert USUAL.text(expected) == expected


@pytest.mark.parametrize(
    "attributes",
    [
        {"gen_ai.usage.input_tokens": 5, "llm.token_count.prompt": 5, "max_tokens": 9, "time_to_first_token": 0.2},
        {"text": "The task-management-system-for-everyone is no secret. Reset your password here."},
        {"text": "We use sk-learn-style-estimators-everywhere, said the bearer of bad news."},
        {"text": "Set OPENAI_API_KEY=... or WHOBROKE_TOKEN=$TOKEN. PWD=/home/kim. The token is expired; pass: true."},
        {"required": '["password", "email"]', "id": "chatcmpl-9Zq4fA14fA14fA14fA14fA14fA1", "sort_key": "created_at"},
        {"json": '{ "has_password" :true,"secretary":"Kim", "password": ""}'},
    ],
)
def test_what_only_looks_like_a_secret_stays_as_it_was_written(attributes):
    assert cleaned(dict(attributes)) == attributes


def test_every_part_of_a_span_and_a_log_record_is_cleaned():
    def event():
        return Event(KEY, 1, {"db.password": "hunter2"})

    attributes = {KEY: [KEY], "http.request.header.authorization": ["hunter2"]}
    items = [
        Span("t", "s", "", KEY, 1, 2, attributes, {"token": "hunter2"}, KEY, KEY, [event()]),
        Remark("t", "s", event()),
    ]
    USUAL.clean(items)
    assert (KEY in repr(items), "hunter2" in repr(items)) == (False, False)


@given(
    st.sampled_from([KEY, f"é\n{KEY}\t", {"clientSecret": "hunter2"}, {"PASSWORD": ["hunter2"]}, "passwd=hunter2"]),
    st.lists(st.sampled_from(["json", "list", "object", "repr"]), max_size=6),
    st.integers(0, 300),
)
def test_no_wrapping_hides_a_secret(secret, wrappings, place):
    for wrapping in wrappings:
        wrap = {"json": json.dumps, "repr": repr, "list": lambda x: [1, x], "object": lambda x: {"k": x}}
        secret = wrap[wrapping](secret)
    spans = [Span("t", "s", "", "name", 1, 2, {"k": secret if n == place else "plain"}, {}) for n in range(301)]
    USUAL.clean(spans)
    assert (KEY in repr(spans), "hunter2" in repr(spans)) == (False, False), spans[place].attributes


def test_the_users_own_keys_and_patterns():
    own = Redactor(PrivacySettings(keys=["card number"], patterns=[r"^\d{9}$", r"\w+@\w+\.org"], keep_keys=["secret"]))
    data = {"cardNumber": "41", "ssn": 123456789, "from": "é kim@mail.org", "secret": "santa", "n": "1234567890"}
    expected = data | {"cardNumber": "[redacted]", "ssn": "[redacted]", "from": "é [redacted]"}
    assert json.loads(cleaned({"k": json.dumps(data)}, own)["k"]) == expected
    assert cleaned({"password": KEY}, Redactor(PrivacySettings(common_secrets=False))) == {"password": KEY}
    with pytest.raises(InputError, match="cannot be read") as refused:
        Redactor(PrivacySettings(patterns=["(?<=hunter2)"]))
    assert "hunter2" not in str(refused.value)


def test_shapes_keep_fields_sizes_and_repeats_but_no_content():
    payload = {
        "patient": "Kim has asthma",
        "again": "Kim has asthma",
        "age": 41,
        "drugs": ["ventolin"],
        "kim@x.org": True,
    }
    message = [{"role": "assistant", "parts": [{"type": "text", "content": json.dumps(payload)}]}]
    attributes = {"gen_ai.agent.name": "nurse", "app.region": "eu", "app.query": "Kim asks", "session.id": "kim"}
    shaped = cleaned(
        attributes | {"gen_ai.output.messages": json.dumps(message), "input.value": "Kim"}, Shaper(b"salt")
    )
    assert not [word for word in ("Kim", "kim", "asthma", "41", "ventolin") if word in repr(shaped)]
    kept = json.loads(json.loads(shaped["gen_ai.output.messages"])[0]["parts"][0]["content"])
    assert (len(kept["patient"]), kept["again"], len(kept["drugs"])) == (14, kept["patient"], 1)
    assert (shaped["gen_ai.agent.name"], shaped["app.region"]) == ("nurse", "eu")
    assert cleaned({"input.value": "Kim"}, Shaper(b"other"))["input.value"] != shaped["input.value"]


@pytest.mark.parametrize("path", RECORDINGS, ids=lambda path: f"{path.parent.name}-{path.name[:5]}")
@pytest.mark.parametrize("cleaner", [USUAL, Shaper(b"salt")], ids=["redacted", "shapes"])
def test_real_recordings_keep_their_calls_and_tokens(path, cleaner):
    def outline(clean):
        with Grouper() as grouper:
            for items, size in read_telemetry([path], Reading(), lambda *_: None):
                clean(items)
                grouper.add(items, size)
            runs = filter(None, (assemble(grouper.take(group), Settings()) for group in grouper.groups()))
            return [(run.agents, run.status, totals(run, {}), [call.name for call in run.calls]) for run in runs]

    assert outline(cleaner.clean) == outline(lambda _: None)


@pytest.mark.parametrize(
    "form",
    [
        *("{b'x-api-key': b'%s'}", "headers=[('x-api-key', '%s')]", "Headers([(b'authorization', b'Basic %s')])"),
        *('[["x-api-key", "%s"]]', '["psql", "--password", "%s"]', "['vault', '--token', '%s']", "tool --api-key %s"),
        *("postgres://u:p@%s@db/x", "redis://:%s@cache", "Server=db;Uid=sa;Pwd=%s;", "AccountKey=%s;Suffix=x"),
        *("mysql -u root -p%s shop", "curl -sS -u admin:%s https://x", "sshpass -p %s ssh x", "PGPASSWORD=%s psql"),
        *("<password>%s</password>", '<add key="ApiKey" value="%s"/>', "<wsse:Password Type='t'>%s</wsse:Password>"),
        *("DB_PASS=%s", "export MAILGUN_KEY='%s'", "os.environ['SOME_TOKEN'] = '%s'", "api_key=SecretStr('%s')"),
        *("get(url, auth=('kim', '%s'))", "ALTER USER kim PASSWORD '%s'", ":password => '%s'", "client_secret%%3D%s"),
        *("Incorrect API key provided: %s.", "my password is %s", "invalid token '%s'"),
        *("ya29.%s", "tvly-dev-%s", "pcsk_%s", "pplx-%s", "dop_v1_%s", "hvs.%s"),
        *("https://b.example.com/o?X-Amz-Signature=%s", "https://b.example.com/o?sv=1&sig=%s", "/maps?q=x&key=%s"),
    ],
)
@pytest.mark.parametrize("wrap", [str, json.dumps, repr])
def test_secrets_go_in_the_forms_that_python_drivers_and_shells_print(form, wrap):
    secret = "Zq9" + "4fA1" * 8
    (text,) = cleaned({"input.value": wrap(form % secret)}).values()
    assert (secret[3:] in text, USUAL.text(text)) == (False, text)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("pay with 4242 4242 4242 4242, thanks", "pay with CARD, thanks"),
        ("4242-4242-4242-4242 12/28 737", "CARD 12/28 [redacted]"),
        ("order 2026 4242424242424242.", "order 2026 CARD."),
        ("the CVV is 737", "the CVV is [redacted]"),
        (4242424242424242, "CARD"),
        ('{"n": 4242424242424242, "cvc": 737}', '{"n": "CARD", "cvc": "[redacted]"}'),
        *((same, same) for same in ("4242424242424241", "0.4242424242424242", "1767225600000", "a4242424242424242")),
    ],
)
def test_card_data_goes_even_without_the_common_secrets(given, expected):
    found = cleaned({"k": given}, Redactor(PrivacySettings(common_secrets=False)))["k"]
    assert found == expected.replace("CARD", placeholder("card", "4242424242424242"))


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("to Jane.Doe@example.com.", "to [email]."),
        ("a\\njane@example.co.uk and jürgen@beispiel.de", "a\\n[email] and [email]"),
        ("联系jane@example.com谢谢", "联系[email]谢谢"),
        ("?to=jane%40example.com&n=1 jane@exam…", "?to=[email]&n=1 [email]…"),
        ("+1 (415) 555-0132, 415-555-0132 or +4915112345678", "[phone], [phone] or [phone]"),
        ("020 7946 0958; 06 12 34 56 78; phone: 4155550132", "[phone]; [phone]; phone: [phone]"),
        *(
            (same, same)
            for same in (
                "tool:search@my.agent/call_error pkg@1.2.3 claude@20250514",
                "2026-06-18 10:00:00+00:00 +0.123456789 1,234,567.00 10.120.200.1234 order 4155550132",
            )
        ),
    ],
)
def test_contact_details_become_placeholders(given, expected):
    assert re.sub(r" [a-z]{4}\]", "]", without_contacts(given)) == expected


def test_one_address_has_one_placeholder_and_another_has_another():
    texts = ["jane@example.com", "Jane@Example.com", "joe@example.com", "+44 20 7946 0958", "020 7946 0958"]
    found = list(map(without_contacts, texts))
    assert [found.index(each) for each in found] == [0, 0, 2, 3, 3]


def test_a_secret_is_found_wherever_it_joins_a_conversation_that_was_searched_before():
    history = [{"role": "user", "content": f"Message {number}. " + "Some words. " * 50} for number in range(3)]
    assert cleaned({"input": (text := json.dumps(history))}) == {"input": text}
    assert cleaned({"password": text}) == {"password": "[redacted]"}
    for place in range(4):
        longer = json.dumps([*history[:place], {"role": "user", "content": f"Use {KEY}"}, *history[place:]])
        assert cleaned({"input": longer}) == cleaned({"input": longer}) == {"input": longer.replace(KEY, "[redacted]")}
