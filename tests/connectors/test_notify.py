"""What each kind of receiver gets. Every address leads to a server of the test, on loopback."""

import json
import re
from collections import Counter
from contextlib import closing

import pytest
from apprise.plugins import pagerduty, slack
from hypothesis import given, settings
from hypothesis import strategies as st

from streamer.connectors.kafka.seam import Messages
from streamer.connectors.notify.receivers import receivers_for
from streamer.connectors.notify.settings import NotifySettings
from streamer.connectors.notify.text import inert
from streamer.errors import ConfigError, TransportError
from streamer.service.pages import courier
from streamer.service.pages.log import PageLog
from tests.broker import free_port
from tests.pages.incidents import Incident
from tests.receivers import PROGRAM, Inbox, Mailbox, alertmanager, firing
from tests.service.cluster import wait_for

TOKEN = "s3cr3tT0ken"
LOUD = "<!channel> @all [click](http://example.test) <b>*now*</b> `x`"
ACTING = r"<!|@all|\]\(|http://example|<b>|\*now|`x"


@pytest.fixture
def inbox(monkeypatch):
    monkeypatch.setattr(courier, "GATHER_SECONDS", 0)
    monkeypatch.setattr(courier, "RETRY_SECONDS", 0)
    with Inbox() as inbox:
        monkeypatch.setitem(pagerduty.PAGERDUTY_API_LOOKUP, "us", inbox.url)
        monkeypatch.setattr(slack.NotifySlack, "webhook_url", inbox.url)
        yield inbox


def news_of(*events):
    values, count = [it.model_dump_json().encode() for it in events], len(events)
    messages = Messages(range(count), [0] * count, [None] * count, values, lambda _: None)
    return [(at, news) for at, _, news in PageLog("group").read(messages)]


def deliver(news, **settings):
    (receiver,), counts = receivers_for(NotifySettings(**settings)), Counter()
    with closing(courier.Courier(receiver, (-1, 0), counts)) as carrier:
        carrier.offer(news)
        wait_for(lambda: carrier.delivered == news[-1][0])
    return counts


@pytest.mark.parametrize("address", ["{url}/hook", "json://{address}", "pagerduty://route@key", ""])
def test_each_notification_links_to_its_page(inbox, address):
    pump, notify = Incident(LOUD), address.format(url=inbox.url, address=inbox.address)
    receiver = {"notify": notify} if notify else {"alertmanager": [inbox.url]}
    deliver(news_of(pump.opens(0, "x" * 2000)), ui_url="https://watch.test/on-call/", **receiver)
    assert f"https://watch.test/on-call/incidents/{pump.id}" in json.dumps(inbox.posts[0])


def test_a_page_that_came_and_went_while_alertmanager_was_down_still_fires(inbox):
    (receiver,) = receivers_for(NotifySettings(alertmanager=[inbox.url]))
    news, inbox.status = [it for _, it in roll_out()], 503
    with pytest.raises(TransportError):
        receiver.send(news)
    inbox.status = 200
    receiver.send(news)
    receiver.send(news)
    firing = [any(it["endsAt"] > it["startsAt"] for it in post) for post in inbox.posts]
    assert firing == [True, False]


def roll_out():
    pumps = [Incident(f"pump-{it}") for it in range(12)]
    return news_of(*(it.opens(0) for it in pumps), *(it.ends(60) for it in pumps))


@pytest.mark.parametrize(
    "address", ["{url}/hook", "json://{address}", "slack://T0/B0/C0", "pagerduty://route@key"]
)
def test_record_text_stays_text(inbox, address):
    pump = Incident(LOUD, LOUD)
    notify = address.format(url=inbox.url, address=inbox.address)
    deliver(news_of(pump.opens(0, LOUD), pump.ends(60)), notify=notify)
    said = json.dumps(inbox.posts, ensure_ascii=False)
    assert len(inbox.posts) == 2 and "channel" in said
    assert not re.search(ACTING, said)


def test_teams_gets_a_card_that_mentions_nobody(inbox, tmp_path, monkeypatch, need):
    need("openssl")
    pump, text = Incident(LOUD, LOUD), f"<at>ann@example.test</at> {LOUD}"
    with Inbox(tls=tmp_path) as teams:
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path / "cert.pem"))
        address = f"workflows://{teams.address}/flow/{TOKEN}"
        deliver(news_of(pump.opens(0, text), pump.ends(60)), notify=address)
    cards = [it["attachments"][0]["content"] for it in teams.posts]
    assert [card["body"][0]["text"].split(":")[0] for card in cards] == ["Warning", "Resolved"]
    assert not any("entities" in card["msteams"] for card in cards)
    said = json.dumps([card["body"] for card in cards], ensure_ascii=False).replace("\\", "")
    assert "ann@example.test" in said and not re.search(f"<at>|{ACTING}", said)


def test_mail_has_no_markup_and_no_header_of_a_record(inbox):
    pump = Incident("pump\r\nBcc: all@example.test", LOUD)
    with Mailbox() as box:
        address = f"mailto://{box.address}?from=streamer@example.test&to=ann@example.test"
        deliver(news_of(pump.opens(0, LOUD), pump.ends(60)), notify=address)
    assert [it["Subject"].split(":")[0] for it in box.mails] == ["Warning", "Resolved"]
    assert [(it["To"], it["Bcc"]) for it in box.mails] == [("ann@example.test", None)] * 2
    parts = [it.get_content() for it in box.mails[0].walk() if not it.is_multipart()]
    assert parts and all("channel" in it and not re.search(ACTING, it) for it in parts)


@settings(derandomize=True)
@given(st.text("ab_@<>&;:/*[]() \n\x1b"))
def test_any_text_keeps_its_letters_and_loses_its_powers(text):
    shown = inert(text)
    assert [it == "a" for it in shown] == [it == "a" for it in text]
    assert not re.search(r"[<>*\n\x1b]|(^|\s)[@_]|\]\(|://|&\w+;", shown)


def test_pagerduty_resolves_what_it_triggered(inbox):
    deliver(news := roll_out(), notify="pagerduty://route@key")
    key = news[0][1].page.dedup_key
    told = [(it["event_action"], it["dedup_key"]) for it in inbox.posts]
    assert told == [("trigger", key), ("resolve", key)]


@pytest.mark.parametrize(("least", "posts"), [("info", 4), ("warning", 2), ("critical", 2)])
def test_a_page_is_sent_once_it_reaches_the_least_severity(inbox, least, posts):
    slight, pumps = Incident("a", "disk"), [Incident(f"pump-{it}") for it in range(10)]
    events = [slight.opens(0, 100.1), slight.ends(9), *(it.opens(900) for it in pumps)]
    news = news_of(*events, *(it.ends(990) for it in pumps))
    deliver(news, notify=inbox.url, notify_severity=least)
    assert [it["type"] for it in inbox.posts] == ["opened", "closed"] * (posts // 2)
    assert inbox.posts[-2]["text"].startswith("Critical: temp on pumps 10 keys\n10 keys (pump-0, ")


def test_alertmanager_has_one_alert_for_a_page_that_spreads(inbox, need):
    need(PROGRAM)
    *spreading, closed = roll_out()
    with alertmanager(inbox) as url:
        for news in spreading:
            deliver([news], alertmanager=[url])
            (alert,) = firing(url)
        assert alert["labels"]["severity"] == "critical" and "key" not in alert["labels"]
        assert alert["annotations"]["keys"].startswith("pump-0, pump-1, ")
        deliver([closed], alertmanager=[url])
        assert firing(url) == []


def test_a_page_that_is_always_rejected_is_given_up(inbox):
    inbox.status = 400
    assert deliver(roll_out(), notify=inbox.url) == {"failed": 10, "dropped": 2}


@pytest.mark.parametrize("scheme", ["http", "json"])
def test_no_failure_repeats_an_address(scheme, caplog):
    caplog.set_level(1)
    address = f"{scheme}://user:{TOKEN}@127.0.0.1:{free_port()}/{TOKEN}"
    (receiver,) = receivers_for(NotifySettings(notify=address))
    with pytest.raises(TransportError, match="cannot be reached") as failure:
        receiver.send([roll_out()[0][1]])
    with pytest.raises(ConfigError, match="address 2 is neither") as refusal:
        receivers_for(NotifySettings(notify=f"{address}, nosuch://{TOKEN}"))
    assert TOKEN not in f"{failure.value} {refusal.value} {caplog.text} {receiver.name}"


def test_addresses_are_parted_by_spaces_or_commas_but_may_hold_commas():
    given = NotifySettings(notify=" json://a/?to=x,y,json://b\n http://c ")
    assert given.addresses == ["json://a/?to=x,y", "json://b", "http://c"]
