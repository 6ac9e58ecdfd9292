import pytest

from turnlog.domain.memory.secrets import redact, speaks_of_secrets, without_secrets


@pytest.mark.parametrize(
    ("before", "secret"),
    [
        ("My password is ", "hunter2"),
        ("The password for the router is ", "correct horse battery"),
        ("wifi password ", "tr0ub4dor"),
        ("DB_PASSWORD=", "swordfish"),
        ("Mein Passwort ist ", "geheim"),
        ("我的密码是", "芝麻开门"),
        ("My PIN is ", "4821"),
        ("token: ", "9f8e7d6c"),
        ("use ", "sk-" + "ant-api03-abcDEF123456"),
        ("use ", "ghp_" + "a1B2" * 9),
        ("use ", "AKIA" + "IOSFODNN7EXAMPLE"),
        ("use ", "eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.c2ln"),
        ("use ", "0123456789abcdef" * 2),
        ("card ", "4111 1111 1111 1111"),
        ("", "-----BEGIN RSA PRIVATE KEY-----\nMIIB\n-----END RSA PRIVATE KEY-----"),
    ],
)
def test_a_secret_is_replaced_and_the_text_around_it_stays(before, secret):
    assert redact(f"{before}{secret}. Tea is good.") == f"{before}[secret]. Tea is good."


def test_a_password_in_an_address_is_replaced():
    assert redact("postgresql://ada:s3cret@db/app") == "postgresql://[secret]@db/app"


@pytest.mark.parametrize(
    "text",
    [
        "The secret is patience, and the key is practice.",
        "I lost my passport and my house key in 2021.",
        "She forgot her password again.",
        "A task-management-application for risk-assessment-teams",
        "Order 123e4567-e89b-12d3-a456-426614174000 costs 4000 euros",
    ],
)
def test_ordinary_text_is_left_alone(text):
    assert redact(text) == text


def test_free_text_that_only_mentions_a_password_is_still_suspect():
    assert speaks_of_secrets("swordfish, that's the password")
    assert not speaks_of_secrets("I lost my passport")


def test_properties_are_hidden_by_name_at_any_depth():
    properties = {"accessToken": "a", "max_tokens": 5, "db": [{"client_secret": "b", "host": "h"}], "pin": 1234}
    op = without_secrets({"type": "upsert_node", "payload": {"id": "setup", "properties": properties}})
    assert op["payload"]["properties"] == {
        "accessToken": "[secret]",
        "max_tokens": 5,
        "db": [{"client_secret": "[secret]", "host": "h"}],
        "pin": "[secret]",
    }


def test_a_fact_that_is_a_secret_keeps_nothing_but_a_reminder_about_one_stays():
    fact = {"type": "upsert_node", "label": "Wifi", "payload": {"id": "wifi-password", "name": "swordfish"}}
    assert "swordfish" not in str(without_secrets(fact))
    reminder = {"type": "set_trigger", "label": "Password", "payload": {"id": "r", "task": "Change the password"}}
    assert without_secrets(reminder) == reminder
