// Drives a plan over gRPC: it opens one, runs a bad step, rolls that back, runs a good one and applies it.
// It prints each step's output as that comes.
//
//   TAKEBACK_PLAN_ADDRESS=unix:/path/to/plan.sock node dist/main.js PROJECT
import { randomUUID } from "node:crypto";
import { setTimeout } from "node:timers/promises";
import { credentials, Metadata, status, type CallOptions, type ServiceError } from "@grpc/grpc-js";

import { DecisionServiceClient, SubmitStepRequest, type SubmitStepResponse } from "./gen/takeback/plan/v1/decision.js";
import {
  eventTypeToJSON,
  HistoryServiceClient,
  type WatchPlanResponse,
} from "./gen/takeback/plan/v1/history.js";
import {
  ApplyPlanRequest,
  GetPlanRequest,
  OpenPlanRequest,
  PlanServiceClient,
  PlanState,
  type ApplyPlanResponse,
  type GetPlanResponse,
  type OpenPlanResponse,
  type Plan,
} from "./gen/takeback/plan/v1/plan.js";
import {
  Follow,
  FollowOutputRequest,
  StepProcessServiceClient,
  type FollowOutputResponse,
} from "./gen/takeback/plan/v1/process.js";
import {
  RevisionServiceClient,
  RollbackPlanRequest,
  type RollbackPlanResponse,
} from "./gen/takeback/plan/v1/revision.js";

const address = process.env.TAKEBACK_PLAN_ADDRESS;
if (!address || process.argv.length !== 3) {
  console.error("Set TAKEBACK_PLAN_ADDRESS, and name one project.");
  process.exit(2);
}

// The local daemon's socket is private to its user, and has no TLS.
const plans = new PlanServiceClient(address, credentials.createInsecure());
const sameChannel = [address, credentials.createInsecure(), { channelOverride: plans.getChannel() }] as const;
const decisions = new DecisionServiceClient(...sameChannel);
const processes = new StepProcessServiceClient(...sameChannel);
const revisions = new RevisionServiceClient(...sameChannel);
const history = new HistoryServiceClient(...sameChannel);

const metadata = new Metadata();
metadata.set("takeback-user-bin", Buffer.from("typescript-example"));
const withDeadline = (): CallOptions => ({ deadline: Date.now() + 10 * 60_000 });

type Callback<Response> = (error: ServiceError | null, response: Response) => void;

/** Makes a call with a deadline, as a promise. */
function call<Response>(start: (...rest: [Metadata, CallOptions, Callback<Response>]) => void): Promise<Response> {
  return new Promise((resolve, reject) =>
    start(metadata, withDeadline(), (error, response) => (error ? reject(error) : resolve(response))),
  );
}

/** Prints what a step prints until it has ended. It resumes a stream that breaks, as at a replica's restart. */
async function followOutput(decisionId: string): Promise<void> {
  const request = FollowOutputRequest.create({ decisionId, follow: Follow.FOLLOW_STEP });
  const options = withDeadline();
  while (true) {
    try {
      const pieces: AsyncIterable<FollowOutputResponse> = processes.followOutput(request, metadata, options);
      for await (const piece of pieces) {
        process.stdout.write(piece.data);
        request.runId = piece.runId;
        request.offset = piece.nextOffset;
      }
      return;
    } catch (error) {
      if ((error as ServiceError).code !== status.UNAVAILABLE) throw error;
      await setTimeout(200);
    }
  }
}

/** Starts a command, prints its output and then the plan's events, and returns the plan as it then is. */
async function runStep({ planId, lastEventNumber }: Plan, command: string): Promise<Plan> {
  // Sending a request again with the same id cannot repeat its work.
  const step = { shell: { command } };
  const submit = SubmitStepRequest.create({ requestId: randomUUID(), planId, step, untilAccepted: true });
  const { decision } = await call<SubmitStepResponse>((...rest) => decisions.submitStep(submit, ...rest));
  await followOutput(decision!.decisionId);

  const watch = { planId, afterNumber: lastEventNumber, untilSettled: true };
  const events: AsyncIterable<WatchPlanResponse> = history.watchPlan(watch, metadata, withDeadline());
  for await (const { event } of events) {
    console.log(`  ${event!.number} ${eventTypeToJSON(event!.type)} ${JSON.stringify(event!.message)}`);
  }
  return (await call<GetPlanResponse>((...rest) => plans.getPlan(GetPlanRequest.create({ planId }), ...rest))).plan!;
}

async function main(project: string): Promise<void> {
  const open = OpenPlanRequest.create({ requestId: randomUUID(), projects: [project], prompt: "Add a greeting" });
  const start = (await call<OpenPlanResponse>((...rest) => plans.openPlan(open, ...rest))).plan!;
  const planId = start.planId;
  console.log(`Opened plan ${planId}`);

  await runStep(start, "echo Helo | tee GRETING GREETING; sleep 1; echo Oops");
  const back = RollbackPlanRequest.create({ requestId: randomUUID(), planId, checkpointId: start.headCheckpointId });
  const rollback = await call<RollbackPlanResponse>((...rest) => revisions.rollbackPlan(back, ...rest));
  console.log(`Rolled back ${rollback.changedPathCount} paths`);

  const reviewed = await runStep(rollback.plan!, "echo 'Hello from TypeScript' | tee GREETING");
  const apply = ApplyPlanRequest.create({ requestId: randomUUID(), planId, checkpointId: reviewed.headCheckpointId });
  const applied = (await call<ApplyPlanResponse>((...rest) => plans.applyPlan(apply, ...rest))).plan!;
  // Work that fails is a result, not a status.
  if (applied.state !== PlanState.PLAN_STATE_APPLIED) {
    throw new Error(`${applied.error?.reason}: ${applied.error?.message}`);
  }
  console.log(`Applied checkpoint ${applied.receipt!.checkpointId}`);
}

try {
  await main(process.argv[2]);
} catch (error) {
  console.error((error as Error).message);
  process.exitCode = 1;
} finally {
  plans.close();
}
