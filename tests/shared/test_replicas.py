"""Balancing, retries, draining and cancellation."""

import socket
import struct
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from contextvars import copy_context

import pytest

from takeback.sandbox.v1 import resource_pb2, resource_pb2_grpc, transfer_pb2, transfer_pb2_grpc
from takeback_checkpoint.sandbox.special_methods import SPECIAL_METHODS
from takeback_shared import errors
from takeback_shared.rpc.addresses import target_of
from takeback_shared.rpc.network import TCP_OPTIONS
from takeback_shared.rpc.peers import Peers
from takeback_shared.telemetry.providers import Telemetry
from tests.shared.scripted import eventually, get, health, merge, read, settings_with
from tests.support.postgres import free_port

PLAIN = {"insecure": True}


@pytest.fixture
def threads():
    with ThreadPoolExecutor() as pool:
        yield pool


def answering(channel):
    return {get(channel) for _ in range(6)}


class NameServer(threading.Thread):
    """Answers each query for an IPv4 address with `hosts`."""

    def __init__(self, *hosts):
        super().__init__()
        self.hosts = hosts
        self._socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self._socket.bind(("127.0.0.1", 0))
        self.port = self._socket.getsockname()[1]
        self.start()

    def run(self):
        while (received := self._socket.recvfrom(512))[0]:
            query, asker = received
            question = query[12 : query.index(0, 12) + 5]
            hosts = self.hosts if question[-4:-2] == b"\0\1" else ()
            records = b"".join(b"\xc0\x0c" + struct.pack("!HHIH", 1, 1, 0, 4) + socket.inet_aton(h) for h in hosts)
            self._socket.sendto(query[:2] + struct.pack("!5H", 0x8180, 1, len(hosts), 0, 0) + question + records, asker)

    def close(self):
        self._socket.sendto(b"", self._socket.getsockname())
        self.join()
        self._socket.close()


@pytest.mark.parametrize(
    ("address", "uri", "host"),
    [
        ("plan.takeback.svc:7000", "dns:///plan.takeback.svc:7000", "plan.takeback.svc"),
        ("dns:///plan:7000", "dns:///plan:7000", "plan"),
        ("127.0.0.1:1, 127.0.0.2:2", "ipv4:127.0.0.1:1,127.0.0.2:2", "127.0.0.1"),
        ("[::1]:1,[::1]:2", "ipv6:[::1]:1,[::1]:2", "[::1]"),
    ],
)
def test_the_forms_of_an_address(address, uri, host):
    assert target_of(address, "address") == (uri, host)


def test_calls_go_round_a_list_and_none_fails_when_a_replica_stops(network, pki):
    first, second = (network.replica(**pki.service_settings()) for _ in range(2))
    channel = network.channel(f"{first.address},{second.address}", pki.client_settings("viewer"))
    eventually(lambda: answering(channel) == {first.address, second.address})
    first.close()
    assert answering(channel) == {second.address}
    network.replica(**pki.service_settings(), listen=first.address)
    eventually(lambda: answering(channel) == {first.address, second.address})


@pytest.mark.slow
def test_a_replica_that_is_added_to_a_name_gets_calls(network, pki):
    port = free_port()
    settings = pki.service_settings() | pki.new_certificate("named", ["plan.takeback.test"])
    for host in ("127.0.0.1", "127.0.0.2"):
        network.replica(**settings, listen=f"{host}:{port}", connection_age_seconds=1)
    names = network.enter_context(closing(NameServer("127.0.0.1")))
    address = f"dns://127.0.0.1:{names.port}/plan.takeback.test:{port}"
    channel = network.channel(address, pki.client_settings("viewer"))
    assert answering(channel) == {f"127.0.0.1:{port}"}
    names.hosts = ("127.0.0.1", "127.0.0.2")
    eventually(lambda: len(answering(channel)) == 2)


def test_a_replica_that_is_not_ready_does_not_hide_one_that_the_name_has_gained(network, monkeypatch):
    monkeypatch.setattr("takeback_shared.rpc.network._LOOK_UP_SECONDS", 0)
    port = free_port()
    problems = []
    may_end = threading.Event()

    def ready():
        if problems:
            raise problems[0]

    def answer_twice(_context):
        yield "a"
        may_end.wait()
        yield "b"

    old = network.replica(insecure=True, listen=f"127.0.0.1:{port}", ready=ready)
    old.behave = answer_twice
    new = network.replica(insecure=True, listen=f"127.0.0.2:{port}")
    network.callback(may_end.set)
    names = network.enter_context(closing(NameServer("127.0.0.1")))
    address = f"dns://127.0.0.1:{names.port}/sandbox.takeback.test:{port}"
    channel = network.channel(address, {"insecure": True}, only_ready=True)
    running = read(channel)
    assert next(running).data == b"a"
    old.behave = lambda _context: "old"
    names.hosts = ("127.0.0.1", "127.0.0.2")
    problems.append(errors.UnavailableError("BROKEN", "It drains."))
    eventually(lambda: get(channel) == new.address)
    may_end.set()
    assert next(running).data == b"b"


def test_peers_pass_over_a_replica_that_is_not_ready_unless_they_need_that_one(network):
    problems = [errors.UnavailableError("BROKEN", "It is broken.")]
    port = free_port()

    def ready():
        for problem in problems:
            raise problem

    broken = network.replica(**PLAIN, listen=f"127.0.0.1:{port}", ready=ready)
    sound = network.replica(**PLAIN, listen=f"127.0.0.2:{port}")
    addresses = {"sandbox_address": f"{broken.address},{sound.address}"}
    settings = settings_with(**PLAIN, **addresses, sandbox_replica_address=f"127.0.0.{{replica}}:{port}")
    peers = network.enter_context(closing(Peers(settings, Telemetry("test"), "sandbox")))

    def answering(replica):
        stub = peers.sandbox(replica, resource_pb2_grpc.ResourceServiceStub)
        return {stub.GetResource(resource_pb2.GetResourceRequest()).resource.name for _ in range(6)}

    direct = network.channel(broken.address, PLAIN)
    assert health(direct) == "NOT_SERVING"
    assert health(direct, "liveness") == "SERVING"
    assert answering("") == {sound.address}
    assert answering("1") == {broken.address}
    with pytest.raises(errors.InvalidArgumentError, match="not a replica's name"):
        answering(f"1:{port},127.0.0.2")
    problems.clear()
    eventually(lambda: answering("") == {broken.address, sound.address})


@pytest.mark.slow
def test_a_call_to_a_replica_that_falls_silent_fails_before_its_deadline(network, threads, monkeypatch):
    for option in ("keepalive_time_ms", "keepalive_timeout_ms", "http2.ping_timeout_ms"):
        monkeypatch.setitem(TCP_OPTIONS, f"grpc.{option}", 500)
    monkeypatch.setattr("takeback_shared.rpc.retries.PAUSE_SECONDS", ())
    replica = network.replica(**PLAIN)
    silent = threading.Event()
    over = threading.Event()
    network.callback(over.set)

    def fall_silent(_context):
        silent.set()
        over.wait()
        return ""

    replica.behave = fall_silent

    def relay(source, sink):
        with suppress(OSError):
            while (data := source.recv(65536)) and not silent.is_set():
                sink.sendall(data)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        call = threads.submit(get, network.channel(f"127.0.0.1:{listener.getsockname()[1]}", PLAIN))
        with (
            listener.accept()[0] as near,
            socket.create_connection(("127.0.0.1", replica.address.split(":")[1])) as far,
        ):
            threads.submit(relay, near, far)
            threads.submit(relay, far, near)
            failure = call.exception()
            far.shutdown(socket.SHUT_RDWR)
    assert silent.is_set()
    assert isinstance(failure, errors.UnavailableError)


def test_only_unavailable_is_retried_and_a_mutation_keeps_one_id(network):
    replica = network.replica(**PLAIN)
    failures = []
    channel = network.channel(replica.address, PLAIN)
    delete = resource_pb2_grpc.ResourceServiceStub(channel).DeleteResource
    request = resource_pb2.DeleteResourceRequest()

    def fail(_context):
        if failures:
            raise failures.pop()("PASSING", "Try again.")

    replica.behave = fail
    failures[:] = [errors.UnavailableError]
    delete(request)
    delete(request)
    first, repeat, second = (each.request_id for each in replica.requests)
    assert first == repeat != second
    for kind, call in [
        (errors.AbortedError, lambda: delete(request)),
        (errors.ResourceExhaustedError, lambda: delete(request)),
        (errors.UnavailableError, lambda: merge(channel)),
    ]:
        failures[:] = [kind]
        with pytest.raises(kind):
            call()


def test_a_stopping_replica_says_so_first_and_lets_calls_finish(network, threads):
    probes = f"127.0.0.1:{free_port()}"
    finish = threading.Event()
    seen = []

    def drain():
        seen.extend([health(probe), health(probe, "liveness"), health(channel)])

    replica = network.replica(**PLAIN, health_listen=probes, drain=drain, shutdown_grace_seconds=600)
    channel = network.channel(replica.address, PLAIN)
    probe = network.channel(probes, PLAIN)
    # A peer's watch of the replica's health must not use up the grace.
    assert get(network.channel(replica.address, PLAIN, only_ready=True))
    replica.behave = lambda _context: str(finish.wait())
    running = threads.submit(get, channel)
    eventually(lambda: len(replica.requests) == 2)
    stopped = threads.submit(replica.close)
    eventually(lambda: seen)
    finish.set()
    assert running.result() == "True"
    stopped.result(60)
    assert seen == ["NOT_SERVING", "SERVING", "NOT_SERVING"]


def test_a_call_is_retried_at_one_level_only(network, quick_retries):
    front = network.replica(**PLAIN)
    back = network.replica(**PLAIN)
    onward = network.channel(back.address, PLAIN)

    def refuse(_context):
        raise errors.UnavailableError("DATABASE_UNAVAILABLE", "Try again.")

    front.behave = lambda _context: get(onward)
    back.behave = refuse
    with pytest.raises(errors.UnavailableError) as caught:
        get(network.channel(front.address, PLAIN))
    assert caught.value.reason == "DATABASE_UNAVAILABLE"
    assert len(front.requests) == 1
    assert len(back.requests) == 5


def test_streams_end_if_their_server_dies_as_they_start(network, quick_retries):
    """With gRPC's own retries, about half of these never did."""
    ended = []

    def follow(channel, delay):
        time.sleep(delay)
        stream = read(channel)
        time.sleep(delay / 2)
        with suppress(errors.TakebackError):
            list(stream)
        ended.append(delay)

    for done in range(30, 151, 30):
        replica = network.replica(**PLAIN, shutdown_grace_seconds=0)
        channel = network.channel(replica.address, PLAIN)
        assert get(channel)
        replica.behave = until_abandoned
        for number in range(30):
            threading.Thread(target=follow, args=(channel, number / 3000), daemon=True).start()
        replica.close()
        eventually(lambda done=done: len(ended) == done)


def test_a_stream_of_requests_is_left_for_the_caller_above_to_repeat_unless_it_is_a_merge(
    network, tmp_path, quick_retries
):
    front = network.replica(**PLAIN)
    channel = network.channel(f"unix:{tmp_path}/s", {}, special_methods=SPECIAL_METHODS)
    absent = transfer_pb2_grpc.TransferServiceStub(channel)
    for method, attempts in ((absent.Restore, 5), (absent.Merge, 1)):
        front.behave = lambda _context, method=method: method(iter(()))
        front.requests = []
        with pytest.raises(errors.UnavailableError):
            get(network.channel(front.address, PLAIN))
        assert len(front.requests) == attempts


def until_abandoned(context):
    eventually(lambda: not context.is_active())
    return ["late"]


def test_a_call_that_outlasts_the_grace_is_cancelled(network, threads, monkeypatch):
    monkeypatch.setattr("takeback_shared.rpc.retries.PAUSE_SECONDS", ())
    replica = network.replica(**PLAIN, shutdown_grace_seconds=0.05)
    replica.behave = until_abandoned
    running = threads.submit(merge, network.channel(replica.address, PLAIN), timeout=600)
    eventually(lambda: replica.requests)
    replica.close()
    assert isinstance(running.exception(), errors.UnavailableError)


@pytest.mark.parametrize("call", [get, merge, lambda *args, **options: list(read(*args, **options))])
def test_cancelling_a_call_cancels_the_one_that_it_waits_on(network, tmp_path, call):
    front = network.replica(**PLAIN)
    back = network.replica(listen=f"unix:{tmp_path}/s")
    onward = network.channel(back.address, {})
    contexts = []
    failures = []

    def hold(context):
        contexts.append(context)
        until_abandoned(context)
        return "late"

    back.behave = hold

    def pass_on(_context):
        for _ in range(2):
            with pytest.raises(errors.CancelledError) as caught:
                call(onward, timeout=6000)
            failures.append(caught.value)
        return []

    front.behave = pass_on
    stream = read(network.channel(front.address, PLAIN), timeout=600)
    [context] = eventually(lambda: contexts)
    assert context.time_remaining() < 700
    stream.cancel()
    eventually(lambda: len(failures) == 2 and not context.is_active())
    assert len(back.requests) == 1


def test_work_that_a_handler_hands_to_a_thread_outlives_its_call(network, threads):
    front = network.replica(**PLAIN)
    back = network.replica(**PLAIN)
    ended = threading.Event()
    later = []
    onward = network.channel(back.address, PLAIN)

    def call_afterwards():
        ended.wait()
        return get(onward)

    def hand_over(context):
        context.add_callback(ended.set)
        later.append(threads.submit(copy_context().run, call_afterwards))
        return ""

    front.behave = hand_over
    get(network.channel(front.address, PLAIN))
    assert later[0].result() == back.address


def test_what_interrupts_a_stream_of_requests_reaches_the_caller(network):
    def requests():
        yield transfer_pb2.MergeRequest()
        raise SystemExit

    stub = transfer_pb2_grpc.TransferServiceStub(network.channel(network.replica(**PLAIN).address, PLAIN))
    with pytest.raises(SystemExit):
        stub.Merge(requests())


def test_streams_have_a_limit_of_their_own(network):
    replica = network.replica(**PLAIN, max_streams=1)
    channel = network.channel(replica.address, PLAIN)
    replica.behave = until_abandoned
    held = read(channel)
    eventually(lambda: replica.requests)
    replica.behave = lambda _context: "free"
    with pytest.raises(errors.ResourceExhaustedError, match="at its limit"):
        next(read(channel))
    assert get(channel) == "free"
    held.cancel()


def test_a_call_that_a_stopping_peer_cancels_counts_as_an_outage(network):
    replica = network.replica(**PLAIN)
    replica.behave = lambda context: context.cancel() or ""
    with pytest.raises(errors.UnavailableError) as caught:
        get(network.channel(replica.address, PLAIN, as_peer=True))
    assert caught.value.metadata == {"service": "test"}
