// Drives a plan over gRPC: it opens one, runs a bad step, rolls that back, runs a good one and applies it.
// It prints each step's output as that comes.
//
//	TAKEBACK_PLAN_ADDRESS=unix:/path/to/plan.sock example PROJECT
package main

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"fmt"
	"io"
	"os"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	planv1 "takeback/gen/takeback/plan/v1"
	typev1 "takeback/gen/takeback/type/v1"
)

func main() {
	address := os.Getenv("TAKEBACK_PLAN_ADDRESS")
	if address == "" || len(os.Args) != 2 {
		fmt.Fprintln(os.Stderr, "Set TAKEBACK_PLAN_ADDRESS, and name one project.")
		os.Exit(2)
	}
	if err := run(address, os.Args[1]); err != nil {
		fmt.Fprintln(os.Stderr, explain(err))
		os.Exit(1)
	}
}

func run(address, project string) error {
	// The local daemon's socket is private to its user, and has no TLS.
	connection, err := grpc.Dial(address, grpc.WithInsecure())
	if err != nil {
		return err
	}
	defer connection.Close()
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Minute)
	defer cancel()
	ctx = metadata.AppendToOutgoingContext(ctx, "takeback-user-bin", "go-example")
	plans := planv1.NewPlanServiceClient(connection)
	revisions := planv1.NewRevisionServiceClient(connection)

	opened, err := plans.OpenPlan(ctx, &planv1.OpenPlanRequest{
		RequestId: requestID(), Projects: []string{project}, Prompt: "Add a greeting",
	})
	if err != nil {
		return err
	}
	start := opened.Plan
	fmt.Println("Opened plan", start.PlanId)

	if _, err := runStep(ctx, connection, start, "echo Helo | tee GRETING GREETING; sleep 1; echo Oops"); err != nil {
		return err
	}
	rollback, err := revisions.RollbackPlan(ctx, &planv1.RollbackPlanRequest{
		RequestId: requestID(), PlanId: start.PlanId, CheckpointId: start.HeadCheckpointId,
	})
	if err != nil {
		return err
	}
	fmt.Printf("Rolled back %d paths\n", rollback.ChangedPathCount)

	reviewed, err := runStep(ctx, connection, rollback.Plan, "echo 'Hello from Go' | tee GREETING")
	if err != nil {
		return err
	}
	applied, err := plans.ApplyPlan(ctx, &planv1.ApplyPlanRequest{
		RequestId: requestID(),
		PlanId:    start.PlanId,
		Reviewed:  &planv1.ApplyPlanRequest_CheckpointId{CheckpointId: reviewed.HeadCheckpointId},
	})
	if err != nil {
		return err
	}
	// Work that fails is a result, not a status.
	if applied.Plan.State != planv1.PlanState_PLAN_STATE_APPLIED {
		return fmt.Errorf("%s: %s", applied.Plan.Error.GetReason(), applied.Plan.Error.GetMessage())
	}
	fmt.Println("Applied checkpoint", applied.Plan.Receipt.CheckpointId)
	return nil
}

// runStep starts a command, prints its output and then the plan's events, and returns the plan as it then is.
func runStep(ctx context.Context, connection *grpc.ClientConn, plan *planv1.Plan, command string) (*planv1.Plan, error) {
	submitted, err := planv1.NewDecisionServiceClient(connection).SubmitStep(ctx, &planv1.SubmitStepRequest{
		RequestId: requestID(),
		PlanId:    plan.PlanId,
		Step:      &typev1.Step{Tool: &typev1.Step_Shell{Shell: &typev1.Shell{Command: command}}},
		// The answer comes as soon as the step has its turn.
		UntilAccepted: true,
	})
	if err != nil {
		return nil, err
	}
	if err := followOutput(ctx, connection, submitted.Decision.DecisionId); err != nil {
		return nil, err
	}
	events, err := planv1.NewHistoryServiceClient(connection).WatchPlan(ctx, &planv1.WatchPlanRequest{
		PlanId: plan.PlanId, AfterNumber: plan.LastEventNumber, UntilSettled: true,
	})
	if err != nil {
		return nil, err
	}
	for {
		next, err := events.Recv()
		if err == io.EOF {
			break
		}
		if err != nil {
			return nil, err
		}
		fmt.Printf("  %d %s %q\n", next.Event.Number, next.Event.Type, next.Event.Message)
	}
	settled, err := planv1.NewPlanServiceClient(connection).GetPlan(ctx, &planv1.GetPlanRequest{PlanId: plan.PlanId})
	return settled.GetPlan(), err
}

// followOutput prints what a step prints until it has ended. It resumes a stream that breaks, as at a replica's restart.
func followOutput(ctx context.Context, connection *grpc.ClientConn, decisionID string) error {
	request := &planv1.FollowOutputRequest{DecisionId: decisionID, Follow: planv1.Follow_FOLLOW_STEP}
	for {
		pieces, err := planv1.NewStepProcessServiceClient(connection).FollowOutput(ctx, request)
		for err == nil {
			var piece *planv1.FollowOutputResponse
			if piece, err = pieces.Recv(); err == nil {
				request.RunId, request.Offset = piece.RunId, piece.NextOffset
				_, err = os.Stdout.Write(piece.Data)
			}
		}
		if err == io.EOF {
			return nil
		}
		if status.Code(err) != codes.Unavailable {
			return err
		}
		time.Sleep(200 * time.Millisecond)
	}
}

// requestID names one change. Sending a request again with the same id cannot repeat its work.
func requestID() string {
	id := make([]byte, 16)
	if _, err := rand.Read(id); err != nil {
		panic(err)
	}
	return hex.EncodeToString(id)
}

// explain puts a refusal's stable reason, which programs should match on, before its message.
func explain(err error) string {
	refusal := status.Convert(err)
	for _, detail := range refusal.Details() {
		if info, ok := detail.(*errdetails.ErrorInfo); ok {
			return info.Reason + ": " + refusal.Message()
		}
	}
	return err.Error()
}
