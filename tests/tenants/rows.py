"""A row for every RPC, which says how `test_isolation.py` calls it. A new RPC needs one."""

from enum import Enum, auto


class Thing(Enum):
    """In a request, stands for what a team has of that kind."""

    PLAN = auto()
    DECISION = auto()
    RUN = auto()
    BASE = auto()
    CHECKPOINT = auto()
    CONTENT = auto()
    RESOURCE = auto()
    PROJECT = auto()
    PROFILE = auto()
    ACTION = auto()
    FOLDER = auto()


PLAN, DECISION, RUN, BASE, CHECKPOINT, CONTENT, RESOURCE, PROJECT, PROFILE, ACTION, FOLDER = Thing
_STEP = {"shell": {"command": "true"}}
_CHANGE = {"from_checkpoint_id": BASE, "to_checkpoint_id": CHECKPOINT}
_FILE = {"checkpoint_id": CHECKPOINT, "resource": "shop", "path": b"made"}
_RULE = {"name": "keep", "protect": {"globs": ["LICENSE"]}}
_RESOURCES = [{"name": "shop", "layout": "LAYOUT_FILES"}]

# Requests that name a team's things. The owner sends them in this order, so what ends a thing comes last.
NAMING = {
    "PlanService/GetPlan": {"plan_id": PLAN},
    "PlanService/GetPlanDefinition": {"plan_id": PLAN},
    "PlanService/ListPlans": {"project": PROJECT},
    "DecisionService/GetDecision": {"decision_id": DECISION},
    "DecisionService/ListDecisions": {"plan_id": PLAN},
    "DecisionService/ReadOutput": {"run_id": RUN},
    "StepProcessService/FollowOutput": {"decision_id": DECISION, "run_id": RUN},
    "StepProcessService/ListStepProcesses": {"plan_id": PLAN},
    "StepProcessService/ProbePath": {"plan_id": PLAN, "resource": "shop", "path": b"made"},
    "StepProcessService/ProbePort": {"plan_id": PLAN, "port": 8000},
    "StepProcessService/ForwardPort": {"plan_id": PLAN, "port": 8000},
    "StepProcessService/WriteInput": {"decision_id": DECISION},
    "StepProcessService/StopDecision": {"decision_id": DECISION},
    "ProgramService/AttendProgram": {"decision_id": DECISION},
    "HistoryService/WatchPlan": {"plan_id": PLAN, "until_settled": True},
    "HistoryService/ListEvents": {"plan_id": PLAN},
    "HistoryService/BlameFile": {"plan_id": PLAN, "path": b"shop/made"},
    "HistoryService/GetReview": {"plan_id": PLAN},
    "HistoryService/ListAuthors": {"plan_id": PLAN, "expected_head": CHECKPOINT},
    "HistoryService/ListCommits": {"plan_id": PLAN, "reviewed_checkpoint": CHECKPOINT},
    "CheckpointService/GetCheckpoint": {"checkpoint_id": CHECKPOINT, "plan_id": PLAN},
    "CheckpointService/ListCheckpoints": {"plan_id": PLAN, "decision_id": DECISION},
    "ContentService/ListChanges": _CHANGE,
    "ContentService/ReadPatch": _CHANGE,
    "ContentService/ListLeftOut": {**_CHANGE, "base_checkpoint_id": BASE},
    "ContentService/GetEntry": _FILE,
    "ContentService/ReadContent": {**_FILE, "content_id": CONTENT},
    "ContentService/ExportCheckpoint": {"checkpoint_id": CHECKPOINT},
    "VerdictService/ListVerdicts": {"plan_id": PLAN, "decision_id": DECISION},
    "InvariantService/GetInvariant": {"name": "keep", "project": PROJECT},
    "InvariantService/ListInvariants": {"project": PROJECT},
    "InvariantService/ResolveInvariants": {"projects": [{"name": PROJECT, "resources": _RESOURCES}]},
    "ResourceService/GetResource": {"name": RESOURCE},
    "ActionService/GetAction": {"name": ACTION},
    "ProjectService/GetProject": {"name": PROJECT},
    "ProfileService/GetProfile": {"name": PROFILE},
    "HistoryService/BisectPlan": {"plan_id": PLAN, "shell": {"command": "true"}},
    "PlanService/CreatePlan": {"action": ACTION, "projects": [PROJECT], "automation_profile": PROFILE},
    "PlanService/OpenPlan": {"projects": [PROJECT], "automation_profile": PROFILE},
    "PlanService/ExecutePlan": {"plan_id": PLAN},
    "DecisionService/ApproveDecision": {"decision_id": DECISION},
    "DecisionService/RejectDecision": {"decision_id": DECISION},
    "DecisionService/SubmitStep": {"plan_id": PLAN, "step": _STEP},
    "RevisionService/CreateCheckpoint": {"plan_id": PLAN},
    "RevisionService/ForkPlan": {"plan_id": PLAN, "checkpoint_id": CHECKPOINT},
    "RevisionService/CorrectDecision": {"decision_id": DECISION, "mode": "CORRECTION_MODE_APPEND", "step": _STEP},
    "RevisionService/UndoDecision": {"decision_id": DECISION},
    "RevisionService/RollbackPlan": {"plan_id": PLAN, "checkpoint_id": CHECKPOINT},
    "PlanService/ApplyPlanPart": {"plan_id": PLAN, "checkpoint_id": CHECKPOINT, "selection": {"paths": [b"shop/made"]}},
    "RevisionService/RebasePlan": {"plan_id": PLAN},
    "PlanService/ApplyPlan": {"plan_id": PLAN, "checkpoint_id": CHECKPOINT},
    "RevisionService/RevertPlan": {"plan_id": PLAN},
    "PlanService/CancelPlan": {"plan_id": PLAN},
    "ResourceService/RefreshResource": {"name": RESOURCE},
    "ActionService/CreateAction": {
        "action": {"name": ACTION, "steps": [_STEP], "automation_profile": PROFILE},
        "update": True,
    },
    "ProjectService/CreateProject": {
        "project": {
            "name": PROJECT,
            "resources": [RESOURCE],
            "automation_profile": PROFILE,
            "allowed_profiles": [PROFILE],
        },
        "update": True,
    },
    "ResourceService/CreateResource": {"resource": {"name": RESOURCE, "location": FOLDER}, "update": True},
    "ProfileService/CreateProfile": {"profile": {"name": PROFILE}, "update": True},
    "InvariantService/CreateInvariant": {"invariant": {**_RULE, "project": PROJECT}, "update": True},
    "InvariantService/DeleteInvariant": {"name": "keep", "project": PROJECT},
    "ActionService/DeleteAction": {"name": ACTION},
    "ProjectService/DeleteProject": {"name": PROJECT},
    "ProfileService/DeleteProfile": {"name": PROFILE},
    "ResourceService/DeleteResource": {"name": RESOURCE},
}

# Requests that name nothing, and whose answer holds the caller's own things.
LISTING = {
    "PlanService/ListPlans": {},
    "HistoryService/StreamEvents": {},
    "ActionService/ListActions": {},
    "ProjectService/ListProjects": {},
    "ProfileService/ListProfiles": {},
    "CallerService/GetCaller": {},
    "InvariantService/ListInvariants": {},
    "ResourceService/ListResources": {},
}

# Requests whose answer depends on nothing that is stored.
STATELESS = {
    "InvariantService/ValidateInvariants": {"invariants": [_RULE], "scope": "SCOPE_PLAN"},
}

# Requests that touch every team or another one, and so need an admin of all namespaces.
SPANNING = {
    "ProfileService/SetDefaultProfile": {"name": "supervised"},
    "InvariantService/CreateInvariant": {"invariant": {"name": "for-all", "text": "Be kind."}},
    "InvariantService/DeleteInvariant": {"name": "for-all"},
    "ContentService/ReadContent": {"content_id": CONTENT},
    "RetentionService/Prune": {"dry_run": True},
    "RetentionService/PruneNamespace": {"namespace": "payments", "retention": {}},
    "RetentionService/FreeSpace": {"dry_run": True},
    "RetentionService/Verify": {},
    "RetentionService/ProbeStore": {},
    "WorkspaceService/Diagnose": {},
    "StorageService/GetDiskUsage": {},
    "StorageService/ClearCaches": {},
}

# These take only the role `service`, which no namespace has.
FOR_SERVICES = {
    "CheckpointService": (
        "CreateWorkspaceSnapshot RestoreCheckpoint MergeCheckpoints ApplyCheckpoint RecordApply ReadCommits "
        "DeriveCheckpoint KeepEffects"
    ),
    "ContentService": "ListEffects",
    "RetentionService": "PinCheckpoints ReleasePlan AssignPlans MeasureNamespace",
    "VerdictService": "CheckInvariants CheckDecisions",
    "WorkspaceService": "OpenWorkspace OpenWithProgress CloseWorkspace RunTool RunCheck",
    "ProcessService": (
        "ReadProcess WriteProcess StopProcess ListProcesses ConnectPort ProbePort ProbePath KillOtherProcesses "
        "ResumeProcesses"
    ),
    "BoundaryService": "NextBoundary EndQuietCall",
    "TransferService": "Capture ListEntries ReadFiles Restore Merge ReserveTimes Apply DescribeCommits",
    "OutcomeService": "SettleApply ReadAdjustments",
}
