package chidori

import (
	"context"
	"fmt"
	"math/rand/v2"
	"runtime/pprof"
	"time"

	pb "chidori.invalid/chidori/chidoriv1"
)

// A scope is the run itself, or the step or tool whose body is running.
type scope struct {
	session        *session
	number         uint64
	label          string // marks its goroutines
	seed           string
	idempotencyKey string
	random         *rand.Rand
	bodies         map[string]int // how many of each there have been
	calls          map[uint64]*call
	live, ended    bool
	cancel         context.CancelCauseFunc
}

type (
	scopeKey struct{}
	callKey  struct{}
)

func (s *session) newScope(number uint64) *scope {
	return &scope{
		session: s, number: number, label: fmt.Sprintf("%d.%d", s.id, number),
		bodies: map[string]int{}, calls: map[uint64]*call{}, cancel: func(error) {},
	}
}

// enter gives the context that the scope's code runs with. Only the scope's end cancels it.
func (sc *scope) enter(ctx context.Context) context.Context {
	ctx = context.WithValue(WithKey(context.WithoutCancel(ctx), ""), scopeKey{}, sc)
	ctx, sc.cancel = context.WithCancelCause(pprof.WithLabels(ctx, pprof.Labels(scopeLabel, sc.label)))
	return ctx
}

// end needs the session's lock. The daemon cancels what a body leaves open, and sends no outcome for it.
func (sc *scope) end() {
	sc.ended = true
	for _, c := range sc.calls {
		c.forget()
		c.end(nil, context.Canceled)
	}
	sc.cancel(context.Canceled)
}

// startBody needs the session's lock.
func (s *session) startBody(c *call, idempotencyKey string) {
	c.inner = s.newScope(c.message.Number)
	c.inner.seed, c.inner.idempotencyKey = c.seed, c.scope.idempotencyKey
	if c.message.Function == "tool" {
		c.inner.idempotencyKey = idempotencyKey
	}
	go s.runBody(c.inner.enter(c.ctx), c)
}

func (s *session) runBody(ctx context.Context, c *call) {
	pprof.SetGoroutineLabels(ctx)
	// After the process was frozen, another may have taken the run over.
	for !s.leaseIsFresh() && ctx.Err() == nil {
		time.Sleep(retryDelay)
	}
	if ctx.Err() != nil {
		return
	}
	s.guarded(ctx, c.body, func(result []byte, err error) {
		completion := &pb.Completion{Number: c.message.Number, Result: result}
		if err != nil {
			completion.Failure = toFailure(err)
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		if !c.inner.ended {
			c.sendSequel(&pb.AgentMessage{Body: &pb.AgentMessage_Completion{Completion: completion}})
			c.inner.end()
		}
	})
}
