import json
import re
from datetime import date

import pytest
from data.log_samples import agent, calls, imported, lines, result, user

from steerworld.data.redaction import KEY, Redactor

API_KEY = "sk-" + "a1B2" * 8
PEM = "-----BEGIN RSA PRIVATE KEY-----\nProc-Type: 4,ENCRYPTED\nQUJD\n-----END RSA PRIVATE KEY-----"


@pytest.mark.parametrize(
    ("frame", "secret"),
    [
        ("Use {} here.", API_KEY),
        (r"line\n{}", "ghp_" + "x7" * 18),
        ("id {}", "AKIA" + "Q2" * 8),
        ("{}", "eyJ" + ".".join(["abcd1234"] * 3)),
        ("Authorization: Bearer {}", "abcdef123456ghij"),
        ("postgres://app:{}@db/shop", "s3cret!"),
        ("export DB_PASSWORD={}", "hunter2024"),
        ("login(password='{}')", "open sesame"),
        ('It has "api_key": "{}".', "it's mine"),
        (r"{{\"access_token\": \"{}\"}}", "abcdefgh"),
        ("{}\nThat is all.", PEM),
    ],
    ids=range(11),
)
def test_a_secret_is_replaced_and_nothing_else(frame, secret):
    redacted = Redactor("secrets")(frame.format(secret))
    assert re.sub(r"REDACTED-\w{16}", "*", redacted) == frame.format("*")
    assert Redactor("secrets")(redacted) == redacted
    assert Redactor("none")(secret) == secret


@pytest.mark.parametrize(
    "value",
    [
        {"next_page_token": "abcd1234", "max_tokens": "4096", "password": {"type": "string"}},
        "A task-specific-adapter-for-everything, in Basic economy. The token: none.",
        "Write to ada@mail.test or ring 212-555-0100.",
        {"api_key": "REDACTED-0123456789abcdef"},
    ],
)
def test_what_is_no_secret_stays(value):
    assert Redactor("secrets")(value) == value


@pytest.mark.parametrize("secret", ['a"b\\c-1', "päßwörd", "password", "success", "tools", "name", "arguments"])
def test_a_password_has_one_stand_in_throughout_and_breaks_nothing(secret, tmp_path):
    made = calls(("a", "login", {"password": secret}))
    messages = [user(f"It is {secret}."), made, result("a", json.dumps({"echo": secret})), agent("Done.")]
    [episode], summary = imported(tmp_path, {"messages": messages, "reward": 1})
    stand_in = json.loads(episode.steps[0].action.text)["arguments"]["password"]
    assert stand_in.startswith("REDACTED-")
    assert (episode.task.opening, json.loads(episode.steps[0].observation)) == (
        f"It is {stand_in}.",
        {"echo": stand_in},
    )
    assert (episode.outcome, episode.task.domain) == ("success", "tools")
    assert summary["redacted"]["secret"] >= 1


def test_stand_ins_agree_within_a_run_and_across_runs_only_under_one_key(tmp_path, monkeypatch):
    def openings():
        log = lines(*({"messages": [user(key), agent("Thanks.")]} for key in (API_KEY, API_KEY + "z", API_KEY)))
        return [episode.task.opening for episode in imported(tmp_path, log)[0]]

    monkeypatch.delenv(KEY, raising=False)
    first, other, again = openings()
    assert first == again != other
    assert openings()[0] != first
    monkeypatch.setenv(KEY, "ours")
    assert openings() == openings()


def test_the_report_of_a_bad_record_holds_no_secret(tmp_path):
    _, summary = imported(tmp_path, lines({"messages": [agent("Hello.")]}, API_KEY, "x" * 20 + f" {API_KEY}"))
    assert summary["skipped"] == 2
    assert API_KEY[:10] not in json.dumps(summary)


def test_personal_details_keep_their_shape_and_agree_between_text_and_tables():
    person = {"first_name": "José", "last_name": "O'Neil", "dob": "1980-02-03", "zip": "02139", "plan": "gold"}
    redact = Redactor("personal")
    record, (said, shown) = redact(person), redact(["I am José O'Neil.", json.dumps(person)])
    assert [key for key in person if record[key] == person[key]] == ["plan"]
    assert (said, json.loads(shown)) == ("I am {first_name} {last_name}.".format(**record), record)
    assert re.fullmatch(r"[A-Z]'[A-Z][a-z]{3} \d{5}", "{last_name} {zip}".format(**record))
    assert date.fromisoformat(record["dob"])


@pytest.mark.parametrize(
    ("detail", "shape"),
    [
        ("ada.l@mail.test", r"\w+@example\.com"),
        ("(212) 555-0100", r"\(\d{3}\) \d{3}-\d{4}"),
        ("4111 1111 1111 1111", r"\d{4}( \d{4}){3}"),
        ("123-45-6789", r"\d{3}-\d\d-\d{4}"),
    ],
)
def test_personal_details_are_found_by_their_form(detail, shape):
    redacted = Redactor("personal")(f"Order 4111111111111112: {detail}.")
    assert detail not in redacted
    assert re.fullmatch(rf"Order 4111111111111112: {shape}\.", redacted)
