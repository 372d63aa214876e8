"""The calls to the sandbox service that differ from the rule for cancelling and repeating."""

from takeback_shared.rpc.channels import SpecialMethods

SPECIAL_METHODS = SpecialMethods(
    # A call that can be cancelled costs 0.2 ms more. This one is in every decision twice, and cannot stop part way.
    never_cancelled=("/takeback.sandbox.v1.TransferService/Capture",),
    # A merge has neither a request id nor a condition, so a repeat would merge into its own result.
    never_repeated=("/takeback.sandbox.v1.TransferService/Merge",),
)
