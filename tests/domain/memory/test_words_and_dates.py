from datetime import UTC, date, datetime

import pytest

from turnlog.commands.memory.phrases import read_time
from turnlog.domain.memory.dates import date_terms, dates_asked, due_time
from turnlog.domain.memory.terms import terms

FRIDAY = datetime(2025, 3, 14, 15, 30, tzinfo=UTC)


@pytest.mark.parametrize(
    ("query", "text"),
    [
        ("paintings", "She painted it"),
        ("buy", "We bought one"),
        ("Ada’s", "ADA"),
        ("cafe", "Café"),
        ("STRASSE", "Straße"),
        ("ｔｅａ", "tea"),
        ("собаку", "Моя собака"),
        ("猫", "我的猫叫小白"),
        ("東京", "私は東京に住んでいます"),
        ("서울", "저는 서울에 살아요"),
        ("กาแฟ", "ฉันชอบดื่มกาแฟมาก"),
        ("किताब", "मेरी किताब"),
        ("كتاب", "كِتَاب"),
    ],
)
def test_a_word_finds_its_other_forms_in_any_script(query, text):
    assert terms(query)
    assert set(terms(query)) <= set(terms(text))


def test_words_that_say_nothing_are_no_terms():
    assert terms("What is it? I don't… 🙂") == []


@pytest.mark.parametrize("query", ["on 8 May, 2023", "on May 8th 2023", "the 8th of may 2023", "on 2023-05-08"])
def test_a_date_in_a_query_finds_its_day(query):
    asked = dates_asked(query, FRIDAY.date())
    assert {"@2023", "@2023-5", "@-5-8"} <= {term for term in date_terms(date(2023, 5, 8)) if asked.get(term) == 1}


def test_may_as_a_verb_and_an_impossible_day_are_no_dates():
    assert dates_asked("May I ask Jan?", FRIDAY.date()) == {}
    assert dates_asked("31 February, 2023-13-45", FRIDAY.date()) == {"@2023": 1, "@2023-2": 1}


@pytest.mark.parametrize(
    ("condition", "due"),
    [
        ("2025-04-01", "2025-04-01T00:00"),
        ("date >= 2025-04-01T09:00:00+02:00", "2025-04-01T07:00"),
        ("on 2 January", "2026-01-02T00:00"),
        ("tomorrow", "2025-03-15T00:00"),
        ("in 2 hours", "2025-03-14T17:30"),
        ("next week", "2025-03-21T15:30"),
        ("on Friday", "2025-03-21T00:00"),
        ("when I mention the dentist", None),
        ("in 9999 years", None),
        ("2025-02-31", None),
        ("Friday at 9:30", "2025-03-21T09:30"),
        ("call Mum on Friday at 9:30 about the 2 cats", "2025-03-21T09:30"),
        ("at 5pm on Monday", "2025-03-17T17:00"),
        ("by 5pm on Monday", "2025-03-17T00:00"),
        ("Friday at 9", "2025-03-21T09:00"),
        ("Friday the 21st at 9am", "2025-03-21T09:00"),
        ("after tomorrow", "2025-03-16T00:00"),
        ("within the next hour", "2025-03-14T16:30"),
        ("ask about last Friday tomorrow", "2025-03-15T00:00"),
        ("Friday the 4th", None),
        ("9999-12-31 at 11pm PST", "9999-12-31T00:00"),
        ("in 90 days 1 day", None),
        ("Friday at 9:30 EST", "2025-03-21T14:30"),
        ("tomorrow at 9.30", "2025-03-15T09:30"),
        ("tomorrow at nine", "2025-03-15T09:00"),
        ("tomorrow evening at 7", "2025-03-15T19:00"),
        ("tomorrow at one of the shops", "2025-03-15T00:00"),
        ("the day after tomorrow", "2025-03-16T00:00"),
        ("tonight", "2025-03-14T15:30"),
        ("tonight at 8:30", "2025-03-14T20:30"),
        ("14 March", "2025-03-14T00:00"),
        ("2 April 9am", "2025-04-02T09:00"),
        ("9:30 April 2", "2025-04-02T09:30"),
        ("2025-04-01 at 9am", "2025-04-01T09:00"),
        ("in 1 day 6 hours", "2025-03-15T21:30"),
        ("in two weeks", "2025-03-28T15:30"),
        ("in a month", "2025-04-14T15:30"),
        ("2 hours from now", "2025-03-14T17:30"),
        ("in 3 days at noon", "2025-03-17T12:00"),
        ("stretch for 3 days from tomorrow", "2025-03-15T00:00"),
        ("when I may need 2 of them", None),
        ("when we sat the second exam", None),
        ("when I mention the 9:30 train", None),
        ("may 32", None),
        ("2025-13-01 at 9am", None),
        ("Friday at 25:00", "2025-03-21T00:00"),
        ("tomorrow 13pm", "2025-03-15T00:00"),
        ("tomorrow at half past nine", "2025-03-15T00:00"),
        ("tomorrow at 45 Baker Street", "2025-03-15T00:00"),
        ("tomorrow 9:30 Europe/Berlin", "2025-03-15T00:00"),
        ("tomorrow at 9am New York time", "2025-03-15T00:00"),
        ("tomorrow at 9am Pacific", "2025-03-15T00:00"),
        ("tomorrow at 9am in time for lunch", "2025-03-15T09:00"),
        ("tomorrow night at 12", "2025-03-15T00:00"),
        ("tomorrow night at 1", "2025-03-15T00:00"),
        ("tomorrow night at 11", "2025-03-15T23:00"),
        ("tomorrow at 9am in Berlin time", "2025-03-15T00:00"),
        ("tomorrow at 9am Canada/Eastern", "2025-03-15T00:00"),
        ("tomorrow at 9am my time", "2025-03-15T00:00"),
        ("today at 9pm Berlin time", "2025-03-14T15:30"),
        ("2025-04-01T09:00:00+02:00 (Europe/Berlin)", "2025-04-01T07:00"),
        ("2025-04-01 09:00 local time", "2025-04-01T09:00"),
        ("tomorrow at 9am CET (Berlin time)", "2025-03-15T08:00"),
        ("tomorrow at 3pm, submit my time sheet", "2025-03-15T15:00"),
        ("tomorrow at 9am w/Bob", "2025-03-15T09:00"),
        ("Friday night at 5:30 pm", "2025-03-21T17:30"),
        ("in an hour and a half", None),
        ("Tuesday next week", None),
        ("in 2 weeks on Monday", None),
        ("3 days before 2 April", None),
        ("2 days after tomorrow", None),
    ],
)
def test_a_reminder_is_due_when_its_condition_says(condition, due):
    assert due_time(condition, FRIDAY, read_time) == (due and datetime.fromisoformat(due).replace(tzinfo=UTC))
