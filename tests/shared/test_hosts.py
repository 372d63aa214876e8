"""Which hosts an entry of `allow_hosts` stands for, and which addresses count as public. Nothing here connects."""

import pytest

from takeback_sandbox.process.network.access import HostAccess, RefusedError, is_public
from takeback_shared.contracts.hosts import Host, as_address, parse_hosts


@pytest.mark.parametrize(
    ("entry", "covered", "not_covered"),
    [
        ("Example.test.", ["example.test:1", "EXAMPLE.test"], ["a.example.test", "*.example.test", "xexample.test"]),
        ("example.test:443", ["example.test.:443"], ["example.test:80", "example.test"]),
        (
            "*.example.test",
            ["a.b.example.test:1", "*.example.test", "*.a.example.test"],
            ["example.test", "aexample.test"],
        ),
        ("10.0.0.5", ["[::ffff:10.0.0.5]:1"], ["10.0.0.50"]),
        ("*.0.0.5", [], ["10.0.0.5"]),
        ("[FD00:0::5]:80", ["[fd00::5]:80"], ["[fd00::5]:81"]),
    ],
)
def test_an_entry_covers_only_its_hosts(entry, covered, not_covered):
    assert [each for each in covered + not_covered if Host.parse(entry).covers(Host.parse(each))] == covered


@pytest.mark.parametrize(
    "text",
    [
        "",
        "*",
        "*.",
        "https://a.test",
        "a.test/",
        "a b",
        "a,b",
        "a:0",
        "a:65536",
        "::1",
        "[:::]",
        "a..b",
        "*.10.0.0.5",
        "a\n",
    ],
)
def test_what_is_no_host_is_refused_with_advice(text):
    with pytest.raises(ValueError, match=r"\. Give "):
        parse_hosts([text])


def test_only_addresses_of_the_internet_are_public():
    closed = ["127.0.0.9", "0.0.0.0", "10.1.1.1", "100.64.0.1", "169.254.1.1", "192.168.0.1", "224.0.0.1", "::", "::1"]
    closed += [
        "fe80::1",
        "fec0::1",
        "fd00::1",
        "ff0e::1",
        "::ffff:10.1.1.1",
        "::10.1.1.1",
        "64:ff9b::a01:101",
        "2002:a01:101::",
    ]
    public = ["93.184.216.34", "2606:2800::1", "64:ff9b::5db8:d822"]
    assert [each for each in closed + public if is_public(as_address(each))] == public


def test_a_name_is_used_only_by_its_public_and_its_listed_addresses():
    access = HostAccess(parse_hosts(["*.test", "10.0.0.5:80"]), [b"Secret"])
    addresses = [as_address(each) for each in ("10.0.0.4", "10.0.0.5", "93.184.216.34")]
    assert access.usable(Host("a.test", 80), addresses) == addresses[1:]
    assert access.usable(Host("a.test", 81), addresses) == addresses[2:]
    with pytest.raises(RefusedError, match=r"^\*\*\*\.test:81 was refused.*add 10\.0\.0\.4:81 to"):
        access.usable(Host("secret.test", 81), addresses[:2])
    assert "secret" not in str(access.contacts())


def test_the_record_is_bounded_and_leaves_out_no_contact():
    access = HostAccess([], [])
    for port in range(1, 501):
        access.note_contact(Host("a.test", port))
        access.refuse_unlisted(Host("b.test", port))
    access.note_contact(Host("a.test", 1))
    with pytest.raises(RefusedError, match="500 hosts"):
        access.note_contact(Host("a.test", 501))
    assert len(access.contacts()) == 550
    with pytest.raises(ValueError, match="more than 200"):
        parse_hosts(["a.test"] * 201)
