"""Every reason that an error or a failure can give. Programs depend on these names, so none is ever changed.

`scripts/error_reference.py` writes docs/reference/errors.md from this file. Each comment inside the class is a heading
there, and each docstring is a cause, then `Next:` and what to do.
"""

from enum import StrEnum, auto


class Reason(StrEnum):
    @staticmethod
    def _generate_next_value_(name: str, start: int, count: int, last_values: list[str]) -> str:
        return name

    # Any call

    AMBIGUOUS_ID = auto()
    """A part of an id matches more than one thing.
    Next: Give more of the id."""

    CANCELLED = auto()
    """The caller cancelled the call or went away, so the work was given up. Some of it may have happened.
    Next: Send the same request again."""

    CURSOR_EXPIRED = auto()
    """Events after this cursor have been pruned, so going on from it would leave a gap.
    Next: List the plans to see how they stand, and start again without a cursor."""

    FIELD_MISSING = auto()
    """A field that the checkpoint service needs is empty.
    Next: Set the field that the message names."""

    INTERNAL = auto()
    """Takeback failed in a way that it did not expect.
    Next: Read the service's log, which has the traceback."""

    INVALID_CURSOR = auto()
    """A cursor is not one that this stream of events has sent, or comes together with `from_now`.
    Next: Give the last one that you were sent, or start again without one."""

    INVALID_DURATION = auto()
    """A prune's retention time or grace period is out of range.
    Next: Use zero to 10,000 years."""

    INVALID_LABEL = auto()
    """An id that labels a plan, a decision or a workspace is too long, has a character that is not allowed, or is
    missing.
    Next: Use a ULID."""

    INVALID_NAME = auto()
    """A name is not `name` or `namespace/name`.
    Next: Make each part of up to 100 letters, digits, `.`, `_` and `-`, with a letter or digit first."""

    INVALID_PAGE_SIZE = auto()
    """`page_size` is negative.
    Next: Use 0 for the default."""

    INVALID_PAGE_TOKEN = auto()
    """`page_token` is not one that this list returned.
    Next: Start again without one."""

    INVALID_REQUEST_ID = auto()
    """`request_id` is not up to 128 printable characters, or a call about an Apply does not give that Apply's.
    Next: Use a ULID, or the id that the Apply had."""

    INVALID_TIME = auto()
    """A time is not within the years 1 to 9999.
    Next: Give seconds since 1970, not milliseconds."""

    MESSAGE_TOO_LARGE = auto()
    """A message is over 16 MiB. gRPC refuses it, so only the Python client and the services add this reason.
    Next: Send less at once."""

    OVERLOADED = auto()
    """The replica is at its limit of calls or of streams.
    Next: Try again soon. If it lasts, add replicas, or raise `TAKEBACK_MAX_CALLS` or `TAKEBACK_MAX_STREAMS`."""

    REPLICA_STOPPING = auto()
    """This replica of the plan service is shutting down.
    Next: Send the same request again."""

    REQUEST_ID_REUSED = auto()
    """`request_id` was used before for a different request.
    Next: Send a new id."""

    SERVICE_UNAVAILABLE = auto()
    """A service cannot be reached. The error's metadata names it, under `service`.
    Next: Check that it runs and that the `TAKEBACK_TLS_` settings fit it, then try again."""

    TEXT_TOO_LONG = auto()
    """A field of free text, such as a prompt or guidance, is over its limit.
    Next: Shorten the field that the message names."""

    # Tokens and roles

    INVALID_KEY = auto()
    """The key for signing a token is not an unencrypted private Ed25519 key.
    Next: Make one with `takeback token keygen`."""

    INVALID_SUBJECT = auto()
    """A new token's subject is not 1 to 200 printable characters.
    Next: Name who will use the token."""

    ISSUER_UNAVAILABLE = auto()
    """The keys of the token's issuer cannot be fetched, so the token cannot be checked.
    Next: Try again, or check that the service can reach the issuer."""

    ISSUER_UNKNOWN = auto()
    """The token is from an issuer that the service does not trust.
    Next: Use another token, or have the issuer added to `TAKEBACK_TOKEN_ISSUERS_FILE`."""

    KEY_EXISTS = auto()
    """The file for a new key exists, and a key is never overwritten.
    Next: Name a new file."""

    NAMESPACE_NOT_ALLOWED = auto()
    """The token has no role for this RPC in the namespace that the request names, or the request spans several.
    Next: Name one of the token's own namespaces, or use a token that names none."""

    NO_ROLE_GRANTED = auto()
    """An issuer's token is valid, but its claims match no rule in `TAKEBACK_TOKEN_ISSUERS_FILE`.
    Next: Ask the server's operator for a rule."""

    OUTSIDE_PLAN = auto()
    """An agent's request names an id that is not of its token's plan.
    Next: Use that plan's own ids."""

    OWN_PROPOSAL = auto()
    """The plan's project needs independent approval, and the caller made the plan or proposed some of its work.
    Next: Ask someone else to approve or apply it."""

    PLAN_NOT_ALLOWED = auto()
    """A new token names a plan, and its role is not `agent`.
    Next: Leave out the plan, or use the role `agent`."""

    PLAN_REQUIRED = auto()
    """A new agent's token does not name its plan in full.
    Next: Give all 26 characters of the plan's id."""

    QUOTA_EXCEEDED = auto()
    """A namespace is at its quota of open plans, running steps or stored bytes.
    Next: End some of its work, or have the quota raised. For stored bytes, its admin can then run
    `takeback checkpoint prune --namespace NAME --retention 0`."""

    ROLE_NOT_ALLOWED = auto()
    """The token's role may not call this RPC.
    Next: Use a token with one of the roles that the message names."""

    RPC_NOT_ALLOWED = auto()
    """The RPC is served, but has no row in the table of permissions, so no role may call it.
    Next: Add the row to `takeback_shared/auth/permissions.py`."""

    SECRETS_NOT_ALLOWED = auto()
    """A step that an agent submits names secrets.
    Next: Leave out `secrets`, or have an operator submit the step."""

    SERVICE_TOKEN_REFUSED = auto()
    """One service refused another service's token. The caller's own token is not at fault.
    Next: Give the services a valid token with the role `service`."""

    TOKEN_EXPIRED = auto()
    """The token is past its expiry.
    Next: Get a new one."""

    TOKEN_INVALID = auto()
    """The token is damaged, is dated in the future, or is signed with a key that the service does not trust.
    Next: Copy it again, check the clocks, or get a new one."""

    TOKEN_MISSING = auto()
    """The service needs a token, and the call has none.
    Next: Set `TAKEBACK_TOKEN` to one from `takeback token issue`."""

    TOKEN_REVOKED = auto()
    """The token's id is on the service's list of revoked tokens.
    Next: Get a new one."""

    # Actions, projects and profiles

    ACTION_EXISTS = auto()
    """An action has this name already.
    Next: Set `update` to replace it, or choose another name."""

    ACTION_NOT_FOUND = auto()
    """No action has this name.
    Next: See `takeback action list`."""

    INVALID_ACTION = auto()
    """A field of the action is missing or wrong.
    Next: Fix the field that the message names."""

    INVALID_ARGUMENTS = auto()
    """A plan's arguments do not fit its action: one is unknown, missing, given twice or not a valid value, or together
    they are too large.
    Next: Give the arguments that the action declares, and put large data in a file."""

    INVALID_PROFILE = auto()
    """The profile has a built-in profile's name, a gate outside 0 to 1, a wrong guard, or a field that the server does
    not know.
    Next: Fix the field that the message names, or upgrade the server."""

    INVALID_PROJECT = auto()
    """The project has no resource, or does not allow its own profile.
    Next: Add a resource, or add the profile to `allowed_profiles`."""

    PROFILE_BUILT_IN = auto()
    """A built-in profile cannot be removed.
    Next: Remove only your own."""

    PROFILE_CONFLICT = auto()
    """The plan's projects name different profiles.
    Next: Choose the profile for the plan."""

    PROFILE_EXISTS = auto()
    """A profile has this name already.
    Next: Set `update` to replace it, or choose another name."""

    PROFILE_IS_DEFAULT = auto()
    """The default profile cannot be removed.
    Next: Choose another with `takeback profile default` first."""

    PROFILE_NOT_ALLOWED = auto()
    """One of the plan's projects does not allow this profile, or a plan with none.
    Next: Use one of the project's `allowed_profiles`."""

    PROFILE_NOT_FOUND = auto()
    """No profile has this name.
    Next: See `takeback profile list`."""

    PROJECT_EXISTS = auto()
    """A project has this name already.
    Next: Set `update` to replace it, or choose another name."""

    PROJECT_NOT_FOUND = auto()
    """No project has this name.
    Next: See `takeback project list`."""

    RESOURCE_NAME_CLASH = auto()
    """Two resources of a project or a plan have the same short name, so paths would not tell them apart.
    Next: Rename one."""

    # Resources

    HOST_NOT_ALLOWED = auto()
    """A host in `allow_hosts` is not among the server's `TAKEBACK_ALLOWED_HOSTS`.
    Next: Leave it out, or ask the server's operator."""

    INVALID_GLOB = auto()
    """A glob in a resource's `exclude` is invalid or can never match.
    Next: Write it as the message says, in gitignore syntax."""

    INVALID_LOCATION = auto()
    """The location is not of a known form, or overlaps Takeback's own data.
    Next: Give a git URL, a database's URL, or an absolute folder apart from `TAKEBACK_HOME`."""

    INVALID_RESOURCE = auto()
    """A read-only folder or the environment is wrong, a database is given paths or asked for files, or the workspace
    has no such resource.
    Next: Fix the field or the name that the message gives."""

    INVALID_STRATEGY = auto()
    """`strategy` is not a value that the sandbox service knows.
    Next: Use one of the enum's values."""

    LOCATION_NOT_ALLOWED = auto()
    """The location is outside `TAKEBACK_ALLOWED_ROOTS` or `TAKEBACK_ALLOWED_HOSTS`, or leads into Takeback's own data.
    Next: Choose another, or ask the server's operator."""

    RESOURCE_BUSY = auto()
    """Another plan works in place in the folder, or a plan or program keeps the folder or the database locked.
    Next: Apply or cancel that plan, or try again when it has finished."""

    RESOURCE_EXISTS = auto()
    """A resource has this name already.
    Next: Set `update` to replace it, remove it, or choose another name."""

    RESOURCE_NOT_FOUND = auto()
    """No resource has this name, or the checkpoint holds none of this name.
    Next: See `takeback resource list`, or use a name from the message."""

    RESOURCE_UNREACHABLE = auto()
    """The resource's folder, repository or database cannot be opened.
    Next: Check the location, or the login or setting that the message names, then try again."""

    STRATEGY_UNAVAILABLE = auto()
    """The sandbox strategy cannot be used for this resource, or on this machine.
    Next: Use the strategy that the message names."""

    # Plans and steps

    DECISION_NOT_FOUND = auto()
    """No decision has this id, or none of this plan.
    Next: See `takeback plan tree PLAN`."""

    FOLDER_CHANGED = auto()
    """The plan works in place, and its folder is not as its last checkpoint has it.
    Next: Keep the folder as it is with `takeback plan execute`, or restore it with `takeback plan rollback` or
    `takeback plan cancel`."""

    CONNECTION_RESET = auto()
    """The server inside the plan broke off a forwarded connection.
    Next: Connect again."""

    ILLEGAL_TRANSITION = auto()
    """The plan's state does not allow this command.
    Next: Do what the message suggests, or see `takeback plan status PLAN`."""

    INVALID_PLAN = auto()
    """A new plan has no project, or its sandbox strategy fits none of its resources.
    Next: Name a project, or leave out the strategy."""

    INVALID_PORT = auto()
    """The port is not between 1 and 65535.
    Next: Give one that is."""

    INVALID_STEP = auto()
    """The step can never run: its tool, resource, command, path, variables or timeout are missing or wrong, or it is
    too large.
    Next: Fix what the message names."""

    LIMIT_REACHED = auto()
    """The plan has reached a limit on decisions, retries, tokens or calls to its model.
    Next: Go on as the message says, or start a plan whose profile allows more."""

    NOT_WAITING = auto()
    """The decision that was approved or rejected needs no answer.
    Next: See what the plan waits for with `takeback plan status PLAN`."""

    PATH_OUTSIDE_SANDBOX = auto()
    """A path is absolute, or leads out of its resource.
    Next: Give a path relative to the resource's top folder."""

    PLAN_BUSY = auto()
    """Other work kept starting on the plan while a checkpoint was asked for.
    Next: Take the checkpoint when the plan is quiet."""

    PLAN_CANCELLED = auto()
    """The plan was cancelled while the call waited.
    Next: Start a new plan."""

    PLAN_NOT_FOUND = auto()
    """No plan has this id.
    Next: See `takeback plan list`."""

    PLAN_NOT_LIVE = auto()
    """A port was to be forwarded from a plan that is not live, or that has ended.
    Next: Start the server in a live plan."""

    NOTHING_LISTENS = auto()
    """Nothing listens on that port of the plan's loopback. A step with `network` listens on the machine's instead.
    Next: Start the server in a background step."""

    NO_INPUT = auto()
    """Input was sent to a step that reads none.
    Next: Submit the step with `stdin` or `terminal`."""

    NOT_RUNNING = auto()
    """The step cannot be stopped, because it waits at a gate, or is neither a command nor a statement.
    Next: Reject a step that waits. For a wrapped program's call, stop the program. Wait for any other, or cancel
    its plan."""

    NOT_ATTENDED = auto()
    """A wrapped program did not start, because nobody called AttendProgram for it in time.
    Next: Submit the step again, and attend it at once."""

    CALL_WITHDRAWN = auto()
    """A wrapped program's call did not run, because the program had ended or no longer waited for it.
    Next: Nothing has changed. Have the program make the call again, if it is still wanted."""

    NOT_YOUR_STEP = auto()
    """Input or a signal was sent to a step that someone else proposed.
    Next: Submit a step of your own, or stop this one."""

    RUN_NOT_FOUND = auto()
    """No run has this id.
    Next: Take the run's full id from its decision."""

    SECRET_MISSING = auto()
    """A step or a resource names a secret that the sandbox service does not have, or not for that use.
    Next: Add the file that the message names, or set `TAKEBACK_SECRET_NAME` where that service starts. On one machine,
    export it and run `takeback daemon stop`."""

    SQL_REFUSED = auto()
    """The statement is of a kind that a plan's transaction cannot hold.
    Next: Rewrite it as the message says."""

    STEP_FAILED = auto()
    """A scripted step exited with a status other than 0, so its changes were dropped.
    Next: Read its output with `takeback plan explain DECISION`. Correct the step, or give it `allow_failure`."""

    STEP_INTERRUPTED = auto()
    """The step's worker or workspace went away while it ran.
    Next: See the services' logs, then run the step again."""

    STEP_REJECTED = auto()
    """Someone rejected the step at a gate.
    Next: Read their comment in the message, and propose another step."""

    TOOL_DENIED = auto()
    """The plan's profile does not allow the step's tool.
    Next: Use another tool, or start a plan with another profile."""

    # Taking work back, and looking at it

    CHECKPOINT_MISSING = auto()
    """The checkpoint from before the decision is gone, so it cannot be corrected in the mode `revert`.
    Next: Correct it in the mode `append`."""

    DECISION_SUPERSEDED = auto()
    """The decision was taken back already.
    Next: Choose one from `takeback plan tree PLAN`, or roll back to it first."""

    FAILS_AT_BASE = auto()
    """The command of a bisect fails before the plan's first decision.
    Next: Give one that succeeds there."""

    INVALID_CORRECTION = auto()
    """The correction has no mode, has neither a step nor guidance, gives a script only guidance, or gives a step where
    none can run.
    Next: Give what the message asks for."""

    MERGE_CONFLICT = auto()
    """An effect could not be merged into the workspace, or a rebase or a revert met too many conflicts to follow.
    Next: Make the change with a new step, or start a new plan."""

    NOT_CORRECTABLE = auto()
    """The decision is the plan's prompt or one of its rules, and those are frozen.
    Next: Start a new plan."""

    NOT_REBASABLE = auto()
    """The plan works in place, so it has other people's changes already. Or it has a rehearsal, and its model has
    not finished, or an Apply in phases has committed statements that would run again.
    Next: Apply it as it is, let the model finish, or undo the steps that changed the database."""

    NOT_REVERTIBLE = auto()
    """The plan was delivered as a branch, or it changed a database.
    Next: Delete or `git revert` the branch, or write a plan that undoes the SQL."""

    NOT_TEXT = auto()
    """The path to blame is not a text file, or is too large.
    Next: See its change with `takeback plan diff PLAN`."""

    NOT_UNDOABLE = auto()
    """The decision ran SQL, was a rebase, changed no file, or is undone already.
    Next: If its effect must still go, roll back, or correct it in the mode `revert`."""

    PASSES_AT_HEAD = auto()
    """The command of a bisect succeeds after the plan's last decision.
    Next: Give one that fails there."""

    PATH_NOT_FOUND = auto()
    """The plan or the checkpoint has no file at this path.
    Next: Give it as `RESOURCE/PATH`."""

    REPLAY_CONFLICT = auto()
    """One of the plan's statements can no longer be replayed, so its transaction cannot be rebuilt.
    Next: Roll back to before that statement, or correct it."""

    REHEARSAL_FAILED = auto()
    """A rehearsal copy could not be made or started, or what was done on it cannot be recorded.
    Next: Fix what the message names, and try again. Without a plan, first open the workspace again with `reset`."""

    STILL_RUNNING = auto()
    """The call's deadline came before a bisect ended. The search goes on.
    Next: Wait for its result with `takeback plan watch PLAN`."""

    UNDO_CONFLICT = auto()
    """Later work changed what the decision changed. Nothing was undone.
    Next: Undo that work first, or correct the decision in the mode `revert`."""

    # Apply

    ALREADY_APPLIED = auto()
    """The plan is applied already, with other options than these.
    Next: Give the first Apply's options to get its receipt, or do what the message suggests."""

    APPLY_ABANDONED = auto()
    """This call waited for an Apply that was under way, and that one did not go ahead.
    Next: Apply again."""

    APPLY_CONFLICT = auto()
    """The plan's change cannot be merged into the resources as they are now. Nothing was written, but for the phases
    that an Apply in phases has committed.
    Next: Fix the resource, or bring its changes in with `takeback plan rebase PLAN`. For SQL under
    `transaction_rollback`, fix the data or correct the step."""

    APPLY_IN_DOUBT = auto()
    """An Apply was cut short and can be neither finished nor undone yet, so part of it may be written.
    Next: Fix the cause that the message gives. `takeback plan status PLAN` says how to settle it."""

    APPLY_NOT_FOUND = auto()
    """The plan has no such Apply, or the sandbox service has no record of it. That keeps one for a week.
    Next: Check the Apply's id."""

    PATH_NOT_CHANGED = auto()
    """A path that was chosen matches no change, or only changes that Apply leaves out. Nothing was written.
    Next: Take a path from the plan's diff."""

    INVALID_SELECTION = auto()
    """The choice of paths and hunks is empty, too large or ambiguous, or splits what must stay together. Nothing was
    written.
    Next: Choose as the message says."""

    NOT_DIVISIBLE = auto()
    """A plan that works in place, or on a git URL, can be applied only as a whole.
    Next: Undo what you do not want, and apply it all."""

    BEFORE_PARTIAL_APPLY = auto()
    """The plan cannot return to this point, because a part was applied since with statements, or across a rebase.
    Next: Undo a decision instead, or fork the plan at that checkpoint."""

    APPLY_REFUSED = auto()
    """The change cannot be written as one: it has two databases, or a database and a branch, or a branch for a resource
    that cannot take one. Or `allow_drift_percent` is not a percentage.
    Next: Use a plan for each, or apply with other options."""

    APPLY_TAKEN_OVER = auto()
    """Another sandbox replica has taken over this Apply.
    Next: Send the same request again for its result."""

    APPLY_UNDER_WAY = auto()
    """An Apply of this plan has begun, with other options than these.
    Next: Give the same options, or see `takeback plan status PLAN`."""

    APPLY_WITHDRAWN = auto()
    """The Apply with this request id was settled as not written.
    Next: Apply again with a new request id."""

    COMMIT_IN_DOUBT = auto()
    """It is not yet known whether the database committed.
    Next: Apply again once the database answers. If the message names a file that cannot be read, restore it first."""

    NEEDS_PHASES = auto()
    """A rehearsal's statements cannot all be in one transaction, as with `CREATE INDEX CONCURRENTLY`.
    Next: Review the plan's phases, and apply it with `in_phases`."""

    COMMITS_NOT_DELIVERABLE = auto()
    """The steps' commits cannot go on a branch, as when they rewrite earlier history or git finds them malformed.
    Next: If a step caused that, roll it back. Or apply without `keep_commits`."""

    SIGNING_FAILED = auto()
    """git is set to sign commits, and could not.
    Next: Unlock the key in your agent, or turn off `commit.gpgSign`."""

    INVALID_BRANCH = auto()
    """git does not accept the branch's name.
    Next: Choose another."""

    NOT_REVIEWED = auto()
    """The request does not name the checkpoint that was reviewed.
    Next: Give the checkpoint that `takeback plan diff PLAN` showed."""

    PLAN_MOVED = auto()
    """The plan moved on after it was reviewed, or while it was read. Nothing was written.
    Next: Review it again."""

    RESOURCE_KEEPS_MOVING = auto()
    """The resources changed each time that the rules' commands ran on the merged result.
    Next: Apply again when they are quiet."""

    STAGING_DELETED = auto()
    """The files that an unfinished Apply had replaced were deleted, so it cannot be undone. The caller sees this as the
    cause of `APPLY_IN_DOUBT`.
    Next: Put those paths back by hand. `takeback checkpoint export` gives the plan's first checkpoint."""

    UNRESOLVED_CONFLICTS = auto()
    """A rebase or a revert left conflicts in the plan.
    Next: Resolve each with a step. For those without markers, you can accept what the diff shows instead."""

    # Rules

    CEL_UNAVAILABLE = auto()
    """`cel` rules need the package cel-expr-python, which this Python lacks.
    Next: Install it, use Python 3.11 to 3.14, or write the rule as `protect`, `command` or `sql`."""

    CEL_WORKER_FAILED = auto()
    """A process that evaluates CEL ended unexpectedly.
    Next: See the invariant service's log, and try again."""

    CHECK_FAILED = auto()
    """A required rule could not be checked, which blocks as a broken one does.
    Next: Read the cause in the message or the verdict, fix it, and try again."""

    INVALID_CHECK = auto()
    """A CheckInvariants request lacks an id or its `time`, or one of its rules covers no resource.
    Next: Set the field, and pass the rules as ResolveInvariants returned them."""

    INVALID_INVARIANT = auto()
    """A rule is malformed or too large, or an action or a plan has too many.
    Next: Fix the rule and the field that the message names."""

    INVALID_PROJECTS = auto()
    """A ResolveInvariants request has no resource, or one without a layout.
    Next: Give each project's resources, with their layouts."""

    INVALID_SCOPE = auto()
    """Inline rules were given a scope other than an action's or a plan's.
    Next: Set `scope` to one of those."""

    INVARIANT_CONFLICT = auto()
    """The plan's projects define a rule differently, or one project would lift a rule from another's resources.
    Next: Rename one rule, or define it alike in each project."""

    INVARIANT_EXISTS = auto()
    """A rule of this scope has this name already.
    Next: Set `update` to replace it, or choose another name."""

    INVARIANT_NOT_FOUND = auto()
    """No rule of this scope has this name.
    Next: See `takeback invariant list`."""

    INVARIANT_RESOURCE_MISSING = auto()
    """None of the plan's resources fits a rule's check, or has the name that the rule gives.
    Next: Change the rule, or add the resource to the project."""

    INVARIANT_VIOLATED = auto()
    """A step, or the whole change at Apply, broke a required rule.
    Next: Read the verdict, and change or correct the step so that the rule is kept."""

    # Models

    MODEL_CONTEXT_FULL = auto()
    """The plan's conversation no longer fits in the model's context.
    Next: Roll back to shorten it, or split the task."""

    MODEL_FAILED = auto()
    """The model's provider failed in a way that has no reason of its own.
    Next: Read its answer in the message, then run `takeback plan execute PLAN`."""

    MODEL_GAVE_UP = auto()
    """The model called `give_up`.
    Next: Read its reason. Try again with `takeback plan execute PLAN`, or guide it with `takeback plan correct`."""

    MODEL_KEY_MISSING = auto()
    """The provider's key is not set, or has a character that no key has.
    Next: Set the variable that the message names, where the plan service starts. For a wrapped program, set it in your
    terminal."""

    MODEL_KEY_REFUSED = auto()
    """The provider refused the key.
    Next: Set the variable that the message names to a valid key, where the plan service starts."""

    MODEL_NOT_FOUND = auto()
    """The provider has no such model.
    Next: Fix the action's `model` and start a new plan, or check the provider's address."""

    MODEL_QUOTA_USED = auto()
    """The account with the provider has no quota left.
    Next: Raise it with the provider, then run `takeback plan execute PLAN`."""

    MODEL_RATE_LIMITED = auto()
    """The provider's rate limit outlasted the retries.
    Next: Wait a while, then run `takeback plan execute PLAN`."""

    MODEL_REFUSED = auto()
    """The model or its provider refused to answer.
    Next: Try again with `takeback plan execute PLAN`, or guide it with `takeback plan correct`."""

    MODEL_STUCK = auto()
    """Several of the model's answers in a row had no tool call that went through.
    Next: Try again with `takeback plan execute PLAN`, or use another model."""

    MODEL_TIMEOUT = auto()
    """The model did not answer in time.
    Next: If it is slow, raise `TAKEBACK_LLM_TIMEOUT_SECONDS`."""

    MODEL_UNREACHABLE = auto()
    """The provider cannot be reached, or the proxy or certificate settings cannot be used.
    Next: Check the network, and the variables that the message names."""

    PROVIDER_UNKNOWN = auto()
    """The model's provider is not built in and has no address, or its address is not valid.
    Next: Use a built-in provider, or set the variable that the message names to an OpenAI-compatible address."""

    # Workspaces

    CONFINEMENT_UNAVAILABLE = auto()
    """Commands cannot be confined on this machine.
    Next: Follow the remedy in the message, and check with `takeback doctor`."""

    DISK_NOT_MEASURED = auto()
    """`du` could not measure a data folder.
    Next: Fix what the message names, then try again."""

    GIT_FAILED = auto()
    """A git command that Takeback ran failed.
    Next: Fix what git's words in the message name, then try again."""

    INVALID_REPLICA = auto()
    """`workspace.replica` is not a replica's name.
    Next: Use the one that OpenWorkspace gave."""

    INVALID_SIGNAL = auto()
    """`signal` is not a signal's number.
    Next: Give one that `kill -l` lists."""

    INVALID_STREAM = auto()
    """A stream to the sandbox service has no header, or an Apply's header names no checkpoint.
    Next: Send a complete header in the first message."""

    INVALID_WORKSPACE = auto()
    """A workspace's id, epoch or replica is wrong, it has no resource, or two of its resources share a short name,
    files or rows.
    Next: Fix what the message names."""

    ENVIRONMENT_UNAVAILABLE = auto()
    """The `host` environment and images cannot work without bubblewrap, on a sandbox replica that is too old, or
    together in one plan.
    Next: Follow `takeback doctor`, upgrade the sandbox service, or use `minimal`."""

    IMAGE_TOOL_MISSING = auto()
    """An image needs skopeo and umoci, and the sandbox service's machine lacks one of them.
    Next: Install both there."""

    IMAGE_UNREACHABLE = auto()
    """An image's registry cannot be reached, has fallen silent, refuses the login, or does not have the image.
    Next: Fix what the message names, and try again."""

    IMAGE_UNUSABLE = auto()
    """An image is for another platform, is too large, has no `/bin/sh`, or is not valid.
    Next: Use another image."""

    REGISTRY_NOT_ALLOWED = auto()
    """An image is not within `TAKEBACK_ALLOWED_REGISTRIES`.
    Next: Choose another, or ask the server's operator."""

    LIVE_UNAVAILABLE = auto()
    """A live plan cannot work in place, without bubblewrap, with more than one image, or on a sandbox replica that is
    too old.
    Next: Use another strategy, follow `takeback doctor`, or leave out `live`."""

    NO_CAPACITY = auto()
    """There is no room for another workspace. A plan waits for room by itself.
    Next: Ask the replica that the error's metadata names, try later, or raise `TAKEBACK_MAX_WORKSPACES`."""

    OUTCOME_UNKNOWN = auto()
    """A step or a merge with this request id was started before, and its result is lost.
    Next: Restore a checkpoint, then go on."""

    PATH_UNREADABLE = auto()
    """A path in a resource or a sandbox cannot be read or saved.
    Next: Follow the remedy in the message, or add the path to the resource's `exclude`."""

    PATH_UNWRITABLE = auto()
    """A path cannot be written, for instance because of its permissions, another mount, or excluded paths in its place.
    Next: Follow the remedy in the message, then try again."""

    PROCESS_NOT_FOUND = auto()
    """The workspace has no process with this id: it has not started, or it is long gone.
    Next: Ask again if it is about to start. Otherwise read the output that its decision has stored."""

    RESTORE_PENDING = auto()
    """The workspace was rebuilt, or a write to it was cut short.
    Next: Restore a checkpoint first."""

    STALE_EPOCH = auto()
    """A worker with a higher epoch has taken over the workspace.
    Next: Leave the work to that worker."""

    WORKER_DIED = auto()
    """A process that reads files for the sandbox service was killed.
    Next: Try again."""

    WORKSPACE_BUSY = auto()
    """A program has files open in a sandbox that must be mounted again, or a live plan's process cannot be paused.
    Next: End that program."""

    WORKSPACE_CHANGED = auto()
    """The workspace changed while it was being read, or something else took a checkpoint of it meanwhile.
    Next: Stop what writes to it, and try again."""

    WORKSPACE_ELSEWHERE = auto()
    """Another sandbox replica has more room, or works on this resource in place.
    Next: Ask the replica that the error's metadata names."""

    WORKSPACE_LOST = auto()
    """The workspace is not on this replica.
    Next: Open it with `rebuild`, and restore its last checkpoint."""

    # Checkpoints and their content

    BAD_LISTING = auto()
    """The sandbox service sent a listing or content that makes no tree, so no checkpoint was made.
    Next: Check that the two services' versions match."""

    CHECKPOINT_NOT_FOUND = auto()
    """No checkpoint has this id, or none of this plan. It may have been pruned.
    Next: See `takeback checkpoint list PLAN`."""

    CONTENT_DAMAGED = auto()
    """Stored content is missing, or is not what was stored.
    Next: Run `takeback checkpoint verify` to see all the damage. Use another checkpoint, or put the store back from a
    backup."""

    CONTENT_NOT_FOUND = auto()
    """No file with this content id is stored.
    Next: Take the id from a checkpoint's entry."""

    CONTENT_STORE_UNAVAILABLE = auto()
    """The folder or the bucket that holds content failed, or does not give back what was written.
    Next: Follow the remedy in the message, then try again."""

    INVALID_TYPE = auto()
    """`type` is not a checkpoint type.
    Next: Leave it unset."""

    NOTE_TOO_LONG = auto()
    """A checkpoint's note is over 10,000 characters.
    Next: Shorten it."""

    OVERTAKEN = auto()
    """A prune, or another checkpoint of the same workspace, got there first. Nothing was recorded.
    Next: Try again."""

    RESOURCES_DIFFER = auto()
    """The checkpoint to restore holds other resources than the workspace. Nothing was written.
    Next: Choose a checkpoint of the same resources."""

    # Running the services

    DATABASE_UNAVAILABLE = auto()
    """A service's own database cannot be reached, or stayed locked.
    Next: Check the database, then try again."""

    DATABASE_UNUSABLE = auto()
    """A service's own database is too old a version, or cannot be used at start-up or for a migration.
    Next: Upgrade or check the database, as the message says."""

    DISK_FULL = auto()
    """A disk is full: that of Takeback's data, of a resource or of a database.
    Next: Free some space, then try again. If a plan was at work, see `takeback plan status PLAN`."""

    EXTRA_MISSING = auto()
    """The feature needs the `llm` extra, which is not installed.
    Next: Install it with the command in the message."""

    FORMAT_UNKNOWN = auto()
    """The data was stored or sent by a newer Takeback.
    Next: Upgrade Takeback, or try again when the upgrade has reached every replica."""

    INVALID_SETTING = auto()
    """An environment variable is missing, misspelt or wrong.
    Next: Set the variable that the message names, and start again."""

    REPLICA_NAME_TAKEN = auto()
    """Another process has this sandbox replica's name.
    Next: Give each its own `TAKEBACK_REPLICA`."""

    SCHEMA_OUTDATED = auto()
    """A service's PostgreSQL database has no schema, or an old one.
    Next: Run `takeback migrate` for that service."""

    SCHEMA_UNKNOWN = auto()
    """The database belongs to a newer Takeback or to another service. It was left untouched.
    Next: Upgrade Takeback, or check `TAKEBACK_HOME` or the database's URL."""

    # The client and the command line

    CLIENT_CLOSED = auto()
    """The Python client was used after it was closed.
    Next: Make a new one."""

    CONFIRMATION_NEEDED = auto()
    """Apply needs a yes, and there is no terminal to ask on. Nothing was written.
    Next: Pass `--checkpoint` with the reviewed checkpoint, or `--yes`."""

    DAEMON_FAILED = auto()
    """The local daemon did not start.
    Next: Fix the cause in the message, which also names the daemon's log."""

    DAEMON_PAUSED = auto()
    """The local daemon is paused by a signal such as SIGSTOP.
    Next: Let it go on with `kill -CONT`, or run `takeback daemon stop`."""

    DAEMON_STUCK = auto()
    """The local daemon does not answer, or cannot be sent a signal.
    Next: See its log, or end its process with `kill`."""

    DECLINED = auto()
    """The answer to Apply's question was not yes, no hunk was chosen, or the answers ended early. Nothing was written.
    Next: Apply again when the change is as you want it."""

    DEMO_FAILED = auto()
    """A part of `takeback demo` did not do what it should.
    Next: Run `takeback doctor`."""

    EXPORT_FAILED = auto()
    """A checkpoint could not be written to the folder.
    Next: Fix the cause in the message, or choose another folder."""

    EXPORT_PATH_UNSAFE = auto()
    """The checkpoint names a path that is not inside one of its folders. Nothing was exported.
    Next: Run `takeback checkpoint verify`."""

    EXPORT_TARGET_IN_USE = auto()
    """The place to export to exists, and is not an empty folder.
    Next: Name a new or empty folder."""

    FILE_UNREADABLE = auto()
    """The file with an action, a step, a rule or a profile cannot be read.
    Next: Check the path."""

    FOLDER_TOO_WIDE = auto()
    """A plan was to be started on the home folder, or on one that holds it.
    Next: Go into a project's folder. If Takeback's own data lies elsewhere, `--anywhere` allows it."""

    HOME_UNUSABLE = auto()
    """Takeback cannot keep its data in its home folder.
    Next: Set `TAKEBACK_HOME` to a folder of your own."""

    INVALID_CHOICE = auto()
    """A word is not one of the choices for its argument.
    Next: Use one of those in the message."""

    INVALID_FILE = auto()
    """The file with an action, a step, a rule, a profile or an agent's settings is malformed.
    Next: Fix the line that the message names."""

    LOCAL_FAILURE = auto()
    """The operating system refused something that the command tried on this machine.
    Next: Fix the cause in the message, then try again."""

    LOCAL_PORT_UNAVAILABLE = auto()
    """The port of this machine to forward to is in use, or needs more rights.
    Next: Choose another, or 0 for any."""

    LOGIN_NOT_SHARED = auto()
    """An agent's login was to be shared, but it has none in a file, or a model or a cluster was named too.
    Next: Log in with the agent outside Takeback, or use a key."""

    MODEL_UNSUPPORTED = auto()
    """The gateway cannot serve the provider or the base URL that a wrapped program is set to use.
    Next: Use a provider that takes a key at a plain base URL."""

    INSIDE_SANDBOX = auto()
    """`takeback` was run inside a live plan's sandbox, which cannot reach that plan.
    Next: Use another terminal. For a separate Takeback in the sandbox, set `TAKEBACK_HOME`."""

    NO_CURRENT_PLAN = auto()
    """The working directory's repository or folder has no open plan.
    Next: Start one with `takeback do`."""

    NOT_COMPARABLE = auto()
    """Of two plans to compare, one has not run yet, or they have different resources.
    Next: Choose two plans of the same resources that have both run."""

    NOTHING_TO_REDO = auto()
    """The plan has never been rolled back.
    Next: Choose a decision to go back to."""

    NOTHING_TO_APPLY = auto()
    """The plan has not run yet.
    Next: Start it with `takeback plan execute PLAN`."""

    NOT_UTF8 = auto()
    """A name, a location or a value on the command line is not valid UTF-8.
    Next: Change it."""

    PROGRAM_MISSING = auto()
    """The program to wrap is not on `PATH`.
    Next: Install it, or put its folder on `PATH`."""

    PLAN_NOT_SERVABLE = auto()
    """`takeback mcp` was given a plan that has ended, or one that could apply itself.
    Next: Make one with `takeback plan open PROJECT`."""


# The workspace cannot be used until it has been opened again and restored.
WORKSPACE_GONE = (Reason.WORKSPACE_LOST, Reason.RESTORE_PENDING)
# The same, or its content is in doubt: restore it, and start the work in hand over.
WORKSPACE_NEEDS_RESTORE = (*WORKSPACE_GONE, Reason.OUTCOME_UNKNOWN, Reason.WORKSPACE_CHANGED)
