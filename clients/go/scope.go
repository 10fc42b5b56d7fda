// This file has scopes, and runs the functions of steps and tools in them.

package chidori

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"runtime/debug"
	"runtime/pprof"
	"time"

	pb "chidori.invalid/chidori/chidoriv1"
)

// A scope is a place from which calls are made: the run itself, or the function of one step or tool. It travels in the
// context, and holds the calls that are open in it.
type scope struct {
	session        *session
	number         uint64 // of the step's or tool's call; 0 for the run
	label          string // the profiler label of its goroutines
	seed           string
	idempotencyKey string
	attempt        uint32 // which attempt of its step or tool the scope is for, counting from 1
	random         *rand.Rand
	innerCounts    map[string]int    // how often each step or tool has been called here, for seedFor
	patchCounts    map[[2]string]int // how often Patched has been called here, by name and key
	calls          map[uint64]*call
	live, ended    bool // live is set once the daemon says that the scope has finished replaying
	cancel         context.CancelCauseFunc
}

type (
	scopeKey struct{}
	callKey  struct{}
)

func (s *session) newScope(number uint64) *scope {
	return &scope{
		session: s, number: number, attempt: 1, label: fmt.Sprintf("%d.%d", s.id, number),
		innerCounts: map[string]int{}, calls: map[uint64]*call{}, cancel: func(error) {},
	}
}

// enter returns the context in which the scope's code runs. Only the scope's end cancels it.
func (sc *scope) enter(ctx context.Context) context.Context {
	ctx = context.WithValue(WithKey(context.WithoutCancel(ctx), ""), scopeKey{}, sc)
	ctx, sc.cancel = context.WithCancelCause(pprof.WithLabels(ctx, pprof.Labels(scopeLabel, sc.label)))
	return ctx
}

// end ends the scope and its open calls. The daemon cancels those itself, and sends no outcomes for them. The caller
// holds the session's lock.
func (sc *scope) end() {
	sc.ended = true
	for _, c := range sc.calls {
		c.forget()
		c.end(nil, context.Canceled)
	}
	sc.cancel(context.Canceled)
}

// startAttempt runs a step's or tool's function in a new goroutine, unless this attempt has started already. The caller
// holds the session's lock.
func (s *session) startAttempt(c *call, told *pb.Proceed) {
	if c.inner != nil && told.Attempt <= c.inner.attempt {
		return
	}
	c.followUps = nil // This can only be the completion of the attempt before.
	c.inner = s.newScope(c.message.Number)
	c.inner.seed, c.inner.idempotencyKey, c.inner.attempt = c.seed, c.scope.idempotencyKey, max(told.Attempt, 1)
	if c.message.Function == "tool" {
		c.inner.idempotencyKey = told.IdempotencyKey
	}
	go s.runFunction(c.inner.enter(c.ctx), c, c.inner)
}

func (s *session) runFunction(ctx context.Context, c *call, inner *scope) {
	pprof.SetGoroutineLabels(ctx)
	// If this process was frozen, another may have taken the run over. Start nothing until the lease is confirmed.
	for !s.leaseIsFresh() && ctx.Err() == nil {
		time.Sleep(retryDelay)
	}
	if ctx.Err() != nil {
		return
	}
	s.runRecovering(ctx, c.fn, func(result []byte, err error) {
		completion := &pb.Completion{Number: c.message.Number, Attempt: inner.attempt, Result: result, KeepsResult: !mayHaveSurrogate(result)}
		if err != nil {
			completion.Failure, completion.Permanent = toFailure(err), c.isRetried != nil && !c.isRetried(err)
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		if !inner.ended {
			c.keptResult = result
			c.sendFollowUp(&pb.AgentMessage{Body: &pb.AgentMessage_Completion{Completion: completion}})
			inner.end()
		}
	})
}

// mayHaveSurrogate reports whether JSON text may have half a surrogate pair, which the daemon does not record as it is.
func mayHaveSurrogate(text []byte) bool {
	return bytes.Contains(text, []byte(`\ud`)) || bytes.Contains(text, []byte(`\uD`))
}

// runRecovering runs the agent's code and always calls done, even after a panic or runtime.Goexit.
func (s *session) runRecovering(ctx context.Context, code func(context.Context) ([]byte, error), done func([]byte, error)) {
	var result []byte
	var err error = &Error{Type: "panic", Message: "runtime.Goexit was called"}
	defer func() {
		if value := recover(); value != nil {
			failure := &Error{Type: "panic", Message: fmt.Sprint(value), traceback: string(debug.Stack()), site: s.sites.here()}
			if cause, ok := value.(error); ok {
				failure.Seq = causeSeq(cause)
			}
			err = failure
		}
		done(result, err)
	}()
	result, err = code(ctx)
}
