"""Values are read as real drivers send them."""

import uuid
from decimal import Decimal

import pytest
from psycopg.adapt import PyFormat, Transformer
from psycopg.types.json import Jsonb
from psycopg.types.numeric import Float4, Int8
from psycopg.types.range import Range

from takeback.sandbox.v1.recording_pb2 import RecordedValue
from takeback_sandbox.rehearsal.recording.values import integers_in, integers_in_text, readable

ID = 12_340_000
LIKE_A_MEMBER = b"\0\0\0\2\0\3"
SCALARS = [ID, Int8(ID), float(ID), Float4(ID), Decimal(ID), Decimal(f"{ID}.00"), str(ID), f"Zoë, {ID}."]
HOLDERS = [*SCALARS, *([each, each] for each in SCALARS), Jsonb({"Zoë": ID}), Range(Int8(1), Int8(ID))]


def sent(value, form=PyFormat.BINARY, *, has_type=True):
    dumper = Transformer().get_dumper(value, form)
    return RecordedValue(data=bytes(dumper.dump(value)), binary=bool(dumper.format), type_id=dumper.oid * has_type)


@pytest.mark.parametrize("value", HOLDERS, ids=repr)
def test_an_id_is_found_whatever_its_type_and_format(value):
    for each in (sent(value, PyFormat.TEXT), sent(value), sent(value, has_type=False)):
        found = set(integers_in(each))
        assert ID in found
        assert ID + 1 not in found


@pytest.mark.parametrize("value", [3.5, Decimal("3.5"), float("nan"), float("inf"), Decimal("NaN"), ord("3")])
def test_a_fraction_or_a_byte_that_looks_like_a_digit_is_no_id(value):
    assert 3 not in set(integers_in(sent(value)))


def test_an_id_is_found_in_a_long_member_of_an_array():
    assert ID in set(integers_in(sent([Jsonb({"user": ID, "note": "x" * 300})])))


@pytest.mark.parametrize(
    "value", [sent(int.from_bytes(b"3 ")), sent(LIKE_A_MEMBER * 2), sent(b"\x89PNG" + LIKE_A_MEMBER, has_type=False)]
)
def test_a_number_is_not_read_as_text_nor_a_blob_as_an_array(value):
    assert 3 not in set(integers_in(value))


def test_names_dates_times_and_addresses_in_a_text_are_no_ids():
    assert list(integers_in_text(b"t1 $2 10.0.0.3 4.5 '6.0' 1.0E7 -8 at 9:30")) == [6, 10**7, -8]


@pytest.mark.parametrize(
    "value", [Decimal("0.015"), Decimal("-120000"), 85.33, 16705, "12", uuid.UUID(int=7 << 100)], ids=repr
)
def test_a_binary_value_is_shown_as_it_would_be_typed(value):
    assert readable(sent(value)) == str(value)
