// This file has retry policies. The daemon applies them; only the choice among a function's errors is made here.

package chidori

import (
	"context"
	"time"

	pb "chidori.invalid/chidori/chidoriv1"
	"google.golang.org/protobuf/proto"
)

// A Retry has the daemon attempt a step, a tool, a request or a command again if it fails. A field that is zero has its
// default.
//
// Every attempt is recorded, so a crash does not start the count again, and a long wait holds no process. The caller
// gets the outcome of the last attempt. Replay does not compare the policy, so you may change it at any time.
//
// Without On and Codes, any error of a step or tool is retried, as is a request's passing failure, and a command that
// fails or times out. With either, only what they choose is.
type Retry struct {
	Attempts   int              // the most attempts to make, counting the first; by default 5
	Backoff    time.Duration    // how long to wait after the first failure; by default a second
	Factor     float64          // each wait is this many times as long as the one before; by default 2
	MaxBackoff time.Duration    // the longest wait; by default 100 times Backoff
	On         func(error) bool // which errors to retry; a request asks it about [ErrHTTP], and a command about [ErrTimeout]
	Codes      []int            // which HTTP statuses or exit codes to retry
}

// For each call that the daemon performs, this is the one failure that is worth another attempt.
var retriedFailures = map[string]error{"http": ErrHTTP, "exec": ErrTimeout}

// RetryStep is like [Step], but fn is attempted again if it fails, as retry says.
func RetryStep[T any](ctx context.Context, name string, retry Retry, fn func(context.Context) (T, error), args ...any) (T, error) {
	return step(ctx, name, &retry, fn, args)
}

// Attempt returns which attempt of the current step or tool this is, counting from 1. Only a [Retry] makes it rise.
func Attempt(ctx context.Context) int {
	if sc, err := scopeOf(ctx); err == nil {
		return int(sc.attempt)
	}
	return 1
}

// withRetry gives a call this policy, unless it is nil.
func withRetry(retry *Retry) func(*call) {
	return func(c *call) {
		if retry == nil {
			return
		}
		policy := retry.message()
		c.message.Retry = policy
		failure, isDaemons := retriedFailures[c.message.Function]
		switch {
		case !isDaemons:
			c.isRetried = retry.On
			policy.AgentChooses = retry.On != nil
		case retry.On != nil && retry.On(&Error{Type: failure.Error(), Message: failure.Error()}):
			policy.Errors = []string{failure.Error()}
		case retry.On != nil && len(retry.Codes) == 0: // Nothing is chosen, which the daemon would take for the default.
			c.message.Retry = nil
		}
	}
}

func (r *Retry) message() *pb.RetryPolicy {
	policy := &pb.RetryPolicy{}
	if r.Attempts != 0 {
		policy.Attempts = proto.Int64(int64(r.Attempts))
	}
	if r.Backoff != 0 {
		policy.BackoffS = proto.Float64(r.Backoff.Seconds())
	}
	if r.Factor != 0 {
		policy.Factor = proto.Float64(r.Factor)
	}
	if r.MaxBackoff != 0 {
		policy.MaxBackoffS = proto.Float64(r.MaxBackoff.Seconds())
	}
	for _, code := range r.Codes {
		policy.Codes = append(policy.Codes, int32(code))
	}
	return policy
}
