"""What an Apply stores for its crash recovery keeps the form that release 0.1.0 reads."""

import json

from takeback_sandbox.apply.recovery_record import BranchRecord, DatabaseRecord, RecoveryRecord, StepRecord, SwapRecord
from takeback_sandbox.entries import FILE, Change, Entry

STEP = Change(b"a\xff", None, Entry(FILE, 0o644, 3, b"\x01\x02"))
STORED = {
    "swaps": [{"top": "/app", "staging": ".takeback-apply-1", "steps": [["61ff", None, [1, 420, 3, "0102"]]]}],
    "branches": [["repository-id", "work", "c0ffee", "/checkout"]],
    "database": ["database-id", "1234"],
}


def test_a_record_is_written_and_read_in_the_released_form():
    record = RecoveryRecord(
        swaps=[SwapRecord(top="/app", staging=".takeback-apply-1", steps=[StepRecord.of(STEP)])],
        branches=[BranchRecord(resource_id="repository-id", name="work", commit="c0ffee", checkout="/checkout")],
        database=DatabaseRecord(resource_id="database-id", commit_proof="1234"),
    )
    assert json.loads(record.encode()) == STORED
    read = RecoveryRecord.decode(json.dumps(STORED), "An Apply")
    assert read == record
    assert read.swaps[0].steps[0].step() == STEP
