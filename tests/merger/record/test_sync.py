"""`--with sync`. Every socket is on loopback, and every datagram goes to one that the test has set up."""

import json
import os
import secrets
import socket
import stat
import subprocess
import sys
import threading
import time
import tomllib
from contextlib import ExitStack, contextmanager, suppress
from ipaddress import ip_address, ip_network

import msgspec
import pytest

import tracemerge
from support.chrome import event, write_trace
from support.recording import events_in, plain_environment, record, wait_until
from tracemerge import TracemergeError
from tracemerge.record import Run
from tracemerge.record.sync import SyncTool, datagrams
from tracemerge.record.sync.cards import Card, Cards
from tracemerge.record.sync.partners import Partners

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")

LOOPBACK = {"TRACEMERGE_SYNC_NETWORK": "127.0.0.1"}
HOME = ip_address("127.0.0.1")
KERNEL, TOKEN = "a" * 12, "b" * 32
SECOND = 10**9

# tracemerge on a host with this name, whose clocks are this far ahead and this much too fast.
ELSEWHERE = """
import runpy, socket, sys, time
name, ahead, ppm, since = sys.argv[1], *map(int, sys.argv[2:5])
del sys.argv[1:5]
true = time.clock_gettime_ns
time.clock_gettime_ns = lambda clock: ahead + (true(time.CLOCK_REALTIME) - since) * ppm // 10**6 + true(clock)
time.time_ns = lambda: time.clock_gettime_ns(time.CLOCK_REALTIME)
socket.gethostname = lambda: name
runpy.run_module("tracemerge", run_name="__main__")
"""


class Rank:
    """A recording of `cat`, which runs until it is told to end."""

    def __init__(self, folder, since, number, host, ahead=0, ppm=0, local=0):
        self.host, self.ahead, self.ppm, self.since = host, ahead, ppm, since
        self.folder = folder / f"run/{host}-rank{number}"
        # No library reads FAKETIME here. It only says that the process has clocks of its own.
        variables = plain_environment(RANK=number, LOCAL_RANK=local, FAKETIME=ahead, **LOOPBACK)
        command = [sys.executable, "-c", ELSEWHERE, *map(str, (host, ahead, ppm, self.since))]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        self.process = subprocess.Popen(
            [*command, "record", "--with", "sync", "cat"], cwd=folder, env=variables, umask=0, **pipes
        )

    def round_trips_to(self, other):
        syncs = tomllib.loads((self.folder / "merge.toml").read_text()).get("sync", [])
        (source,) = tomllib.loads((other.folder / "merge.toml").read_text())["source"]
        tables = [self.folder / sync["path"] for sync in syncs if sync["machine"] == source["machine"]]
        return sum(len(table.read_text().splitlines()) - 1 for table in tables)

    def wait_for_start(self):
        self.process.stdin.write(b"\n")
        self.process.stdin.flush()
        self.process.stdout.readline()

    def end(self):
        errors = self.process.communicate(timeout=60)[1]
        assert (self.process.returncode, b"warning" in errors) == (0, False), errors

    def trace(self, true_times):
        """Events by this host's clock, which are named by their true times."""
        own = {true: true + self.ahead + (true - self.since) * self.ppm // 10**6 for true in true_times}
        events = [event(f"at {true}", (time - self.since) / 1000, 1) for true, time in own.items()]
        write_trace(self.folder / "app.json", events, baseTimeNanoseconds=self.since, host_name=self.host)


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def start_rank(tmp_path, stack):
    since = time.time_ns()

    def start(*arguments, **options):
        rank = Rank(tmp_path, since, *arguments, **options)
        stack.enter_context(rank.process)
        rank.wait_for_start()
        return rank

    return start


def test_hosts_are_sampled_though_the_lowest_starts_last_and_ends_first_and_two_have_one_name(
    tmp_path, start_rank
):
    first, second = start_rank(1, "worker", 5 * SECOND // 2, 100), start_rank(2, "worker", -40 * SECOND, -60)
    lowest = start_rank(0, "head")
    neighbour = start_rank(3, "worker", second.ahead, second.ppm, local=1)
    times = [time.time_ns()]
    wait_until(lambda: min(rank.round_trips_to(lowest) for rank in (first, second)) >= 3)
    cards = list((tmp_path / "run").glob(".*"))
    tokens = [json.loads(card.read_text())["token"] for card in cards]
    assert [stat.S_IMODE(card.stat().st_mode) for card in cards] == [0o600] * 3
    times.append(time.time_ns())
    lowest.end()
    so_far = second.round_trips_to(first)
    wait_until(lambda: second.round_trips_to(first) > so_far)
    times.append(time.time_ns())
    for rank in (neighbour, second, first):
        rank.end()
    for rank in (lowest, first, second, neighbour):
        rank.trace(times)

    report = tracemerge.merge(
        tmp_path / "run", tmp_path / "out.json", report=tmp_path / "report.json", jobs=1
    )
    traces = {source.label: source for source in report.sources if source.format == "chrome"}
    assert [source.placement for source in traces.values()] == ["shared", "sampled", "sampled", "sampled"]
    head, one, other, beside = (source.host for source in traces.values())
    assert (head, one[:8], other[:8], one == other, beside) == ("head", "worker (", "worker (", False, other)
    assert not [warning for warning in report.warnings if "sync" in warning or "assumed" in warning]
    placed = [row for row in events_in(tmp_path / "run") if row["source"] in traces]
    assert len(placed) == 12
    for row in placed:
        assert abs(row["ts"] - int(row["name"][3:])) <= traces[row["source"]].error_ns + 1 < SECOND / 10
    assert not list((tmp_path / "run").glob(".*"))
    left = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert not any(token.encode() in left for token in tokens)


def test_a_killed_recording_keeps_its_round_trips(tmp_path, start_rank):
    lowest, other = start_rank(0, "a"), start_rank(1, "b", SECOND)
    wait_until(lambda: other.round_trips_to(lowest))
    # The start is written down only after the program has begun to run.
    wait_until(lambda: "started" in (other.folder / "program.tracemerge.log").read_text())
    other.process.kill()
    lowest.process.kill()
    report = tracemerge.inspect(tmp_path / "run", jobs=1)
    programs = [(each.host, each.placement) for each in report.sources if each.format == "program"]
    assert programs == [("a", "shared"), ("b", "sampled")]
    assert not report.ignored


def test_programs_without_a_rank_share_a_folder_and_one_that_is_alone_only_gets_a_warning(tmp_path):
    alone = record(tmp_path, "--with", "sync", "sh", "-c", "exit 3", env=LOOPBACK)
    assert (alone.returncode, "found no other host" in alone.stderr) == (3, True)
    later = record(tmp_path, "--with", "sync", "true", env=LOOPBACK)
    assert (later.returncode, "once all hosts have ended" in later.stderr) == (0, True)
    host = socket.gethostname()
    assert {path.name for path in (tmp_path / "run").iterdir()} == {host, f"{host}-2", "timeline.pftrace"}
    assert stat.S_IMODE((tmp_path / "run").stat().st_mode) == 0o700


# The tool, in this process


@contextmanager
def syncing(run, rank=1, **variables):
    (folder := run / f"rank{rank}").mkdir()
    (folder / "merge.toml").touch()
    with SyncTool().prepare(Run(folder, {"RANK": str(rank), **LOOPBACK, **variables})).around():
        yield folder


def own_card(run):
    (path,) = run.glob(".sync-000000001-*")
    return msgspec.json.decode(path.read_bytes(), type=Card)


def test_only_a_question_with_the_token_is_answered_and_only_while_recording(tmp_path):
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as line, syncing(tmp_path):
        card = own_card(tmp_path)
        ((address, port),) = card.ports.items()
        assert address == "127.0.0.1"
        line.connect((address, port))
        line.settimeout(60)
        start = b"tracemerge?" + card.token.encode()
        wrong = [b"", start, start + b"1234567", start + b"123456789", start + bytes(9000)]
        wrong += [b"tracemerge?" + TOKEN.encode() + b"12345678", b"tracemerge!" + start[11:] + b"12345678"]
        before = time.clock_gettime_ns(time.CLOCK_MONOTONIC_RAW)
        for datagram in (*wrong, start + b"the last"):
            line.send(datagram)
        reply = line.recv(9000)
        assert (reply[:19], len(reply), len(start + b"the last")) == (b"tracemerge!the last", 27, 51)
        assert before < int.from_bytes(reply[19:]) < time.clock_gettime_ns(time.CLOCK_MONOTONIC_RAW)
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as successor:
        successor.bind((address, port))  # the port is free again


def test_a_silent_host_is_named_in_a_warning(tmp_path, stack):
    silent = stack.enter_context(datagrams.listen(HOME))
    silent.settimeout(60)
    with pytest.raises(TracemergeError, match="node0 could not be reached"), syncing(tmp_path) as folder:
        show(stack, tmp_path, 0, [silent], kernel=own_card(tmp_path).kernel)
        silent.recv(100)
    assert [(path.name, path.read_text()) for path in folder.iterdir()] == [("merge.toml", "")]


def test_a_failure_to_start_is_told_only_after_the_program_has_run(tmp_path, monkeypatch):
    monkeypatch.setattr("tracemerge.record.sync.tool.own_addresses", list)
    with pytest.raises(TracemergeError, match="no address to listen on"), syncing(tmp_path) as folder:
        (folder / "ran").touch()
    assert (folder / "ran").exists()


def test_no_token_is_written_where_files_cannot_be_private(tmp_path, monkeypatch):
    opened = os.open
    monkeypatch.setattr(os, "open", lambda path, flags, mode=0: opened(path, flags, 0o644))
    previous = os.umask(0)
    try:
        with pytest.raises(TracemergeError, match="cannot keep a token private"), syncing(tmp_path):
            assert not list(tmp_path.glob(".*"))
    finally:
        os.umask(previous)


def test_later_ranks_of_a_host_do_not_listen_and_a_wrong_network_is_refused(tmp_path):
    with syncing(tmp_path, LOCAL_RANK="1"):
        assert not list(tmp_path.glob(".*"))
    with pytest.raises(TracemergeError, match="must be like"):
        SyncTool().prepare(Run(tmp_path, {"TRACEMERGE_SYNC_NETWORK": "eth0"}))


# Choosing a partner


def show(stack, run, rank, listeners, **changes):
    """Leaves the card of a host that has these sockets."""
    ports = dict(listener.getsockname() for listener in listeners)
    card = Card(
        **{"host": f"node{rank}", "machine": "c" * 12, "kernel": KERNEL, "token": TOKEN} | changes,
        ports=ports,
    )
    cards = Cards(run, rank)
    stack.enter_context(cards.showing(card, os.geteuid()))
    return cards, card


def partners_of(stack, run, rank):
    return Partners(*show(stack, run, rank, []), [HOME], ip_network("127.0.0.0/8"))


def serving(stack, respond=lambda listener: datagrams.answer(listener, TOKEN)):
    listener, stop = stack.enter_context(datagrams.listen(HOME)), threading.Event()
    listener.settimeout(0.01)

    def serve():
        while not stop.is_set():
            with suppress(TimeoutError):
                respond(listener)

    thread = threading.Thread(target=serve)
    thread.start()
    stack.callback(thread.join)
    stack.callback(stop.set)
    return listener


def settles_on(partners, host):
    wait_until(lambda: (measured := partners.measure()) and measured[0].host == host)


def test_a_job_that_starts_again_gets_past_old_cards_and_addresses_that_lead_nowhere(tmp_path, stack):
    partners, live = partners_of(stack, tmp_path, 5), serving(stack)
    for _ in range(3):  # their port has gone to the new job
        show(stack, tmp_path, 0, [live], host="killed", token=secrets.token_hex(16))
    show(stack, tmp_path, 0, [stack.enter_context(datagrams.listen(ip_address("127.0.0.2"))), live])
    show(stack, tmp_path, 1, [live])
    settles_on(partners, "node0")
    assert partners.complaint() is None


def test_the_lowest_rank_asks_another_only_while_nobody_asks_it(tmp_path, stack):
    partners = partners_of(stack, tmp_path, 0)
    show(stack, tmp_path, 1, [serving(stack)])
    settles_on(partners, "node1")
    partners.last_asked = time.monotonic() + 3600
    assert (partners.measure(), partners.complaint()) == (None, None)


def test_a_process_that_reads_our_own_clocks_is_no_partner(tmp_path, stack):
    partners = partners_of(stack, tmp_path, 1)
    show(stack, tmp_path, 0, [serving(stack)], host="node1")
    assert partners.measure() is None


def test_an_answer_counts_only_for_its_own_question(stack):
    held = []

    def one_behind(listener):
        question, sender = listener.recvfrom(100)
        now = time.clock_gettime_ns(time.CLOCK_MONOTONIC_RAW).to_bytes(8)
        held.append(b"tracemerge!" + question[-8:] + now)
        wrong = [b"short", b"tracemerge!" + bytes(16)]
        listener.sendto(wrong[len(held) - 1] if len(held) <= 2 else held[-2], sender)

    port, trips = serving(stack, one_behind).getsockname()[1], []

    def is_answered():
        with suppress(TimeoutError):
            trips.append(datagrams.ask(HOME, port, TOKEN))
        return trips

    wait_until(is_answered)
    assert trips[0].before < trips[0].ticks < trips[0].after


# What a card can ask for. These tests open no socket.


def endpoints(address, kernel=KERNEL, network=None):
    card = Card("node0", "c" * 12, kernel, TOKEN, {address: 40000})
    return card.endpoints(KERNEL, [HOME, ip_address("192.0.2.1")], network and ip_network(network))


@pytest.mark.parametrize(
    "address",
    [
        *("0.0.0.0", "0.1.2.3", "255.255.255.255", "233.252.0.1", "169.254.0.1", "host.invalid", ""),
        *("::", "ff05::db8:0:1", "fe80::1", "::ffff:127.0.0.1", "::ffff:192.0.2.2", "2001:db8::1%lo"),
    ],
)
def test_a_card_cannot_name_a_special_address(address):
    assert not endpoints(address)


def test_an_address_that_leads_here_counts_only_for_this_computer_and_a_network_confines_all():
    for address in ("127.0.0.1", "127.0.0.9", "::1", "192.0.2.1"):
        assert (len(endpoints(address)), len(endpoints(address, kernel="d" * 12))) == (1, 0)
    for address in ("192.0.2.2", "2001:db8::2"):
        assert endpoints(address, kernel="d" * 12) == [(ip_address(address), 40000)]
        assert not endpoints(address, network="127.0.0.0/8")


def rewritten(**changes):
    return lambda path: path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def linked(path):
    path.symlink_to(path.rename(path.with_name("elsewhere")))


def piped(path):
    path.unlink()
    os.mkfifo(path, 0o600)


@pytest.mark.parametrize(
    "spoil",
    [
        rewritten(ports={"127.0.0.1": 53}),
        rewritten(ports={f"127.0.0.{n}": 40000 for n in range(17)}),
        rewritten(token="some other protocol\r\n"),
        rewritten(token=TOKEN + "\n"),
        rewritten(machine="../x"),
        lambda path: path.write_bytes(path.read_bytes()[:-1]),
        lambda path: path.write_text('{"x":' + "[" * 4000),
        lambda path: path.chmod(0o620),
        linked,
        piped,
        pytest.param(
            lambda path: os.chown(path, 12345, -1),
            marks=pytest.mark.skipif(os.geteuid(), reason="needs root"),
        ),
    ],
)
def test_a_card_that_is_broken_or_may_be_a_strangers_is_not_read(tmp_path, stack, spoil):
    (cards, _), (other, card) = (show(stack, tmp_path, rank, []) for rank in (1, 0))
    assert [cards.read(name) for name in cards.others()] == [card]
    spoil(tmp_path / other.own)
    assert cards.read(other.own) is None


@pytest.mark.parametrize(
    ("keys", "words"),
    [('machine = "a"', "`machine` needs `host`"), ('host = "a"\nmachine = 1', "must be text")],
)
def test_a_wrong_machine_in_a_manifest_is_refused(tmp_path, keys, words):
    (tmp_path / "merge.toml").write_text(f'[[source]]\npath = "."\n{keys}\n')
    with pytest.raises(TracemergeError, match=words):
        tracemerge.inspect(tmp_path)
