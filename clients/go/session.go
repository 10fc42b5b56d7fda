package chidori

import (
	"context"
	"fmt"
	"math/rand/v2"
	"runtime/pprof"
	"sync"
	"sync/atomic"
	"time"

	pb "chidori.invalid/chidori/chidoriv1"
)

const unconfirmedNotes = 1000

var sessionCount atomic.Uint64

// A session is one run as its agent sees it: a table of open calls.
type session struct {
	id     uint64
	token  string
	sites  sites
	opened chan struct{}
	closed chan struct{}
	stirs  chan struct{} // wakes the goroutine that hands outcomes over
	mail   chan struct{} // wakes the goroutine that writes to the stream

	info     *pb.OpenResponse // set once, before opened is closed
	owedTurn time.Duration    // to the goroutine that got the last outcome; only deliver uses it
	onStop   func(error)      // runs before the agent can notice; optional

	mu         sync.Mutex
	root       *scope
	calls      map[uint64]*call
	lastNumber uint64
	waiters    int // goroutines that only a message from the daemon can wake
	stirredAt  time.Time
	notes      []*pb.AgentMessage
	finish     *pb.AgentMessage
	outbox     []*pb.AgentMessage
	inbox      []*pb.DaemonMessage
	received   uint64 // messages on this stream
	seqs       []uint64
	reported   report
	freshUntil time.Time // of the lease; zero if it does not expire
	lastWord   *pb.Closed
	stopped    error
}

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

type call struct {
	ctx     context.Context
	scope   *scope
	message *pb.Call
	body    func(context.Context) ([]byte, error)
	seed    string
	inner   *scope      // once the body has started
	onEnd   func(error) // for a call that no goroutine waits for; it runs under the session's lock

	sequels []*pb.AgentMessage // the completion and the cancel, until the outcome shows that they arrived
	deltas  []*pb.Delta
	wake    func() // set while a goroutine waits

	hasDeltas, answered, cancelled, ended bool

	result []byte
	err    error
}

type (
	scopeKey struct{}
	callKey  struct{}
)

func newSession(token string, sites sites) *session {
	s := &session{
		id: sessionCount.Add(1), token: token, sites: sites, calls: map[uint64]*call{},
		opened: make(chan struct{}), closed: make(chan struct{}),
		stirs: make(chan struct{}, 1), mail: make(chan struct{}, 1),
	}
	s.root = s.newScope(0)
	return s
}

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

func (s *session) issue(c *call) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch limit := s.info.Limits.GetOpenCalls(); {
	case s.stopped != nil:
		return s.stopped
	case c.ctx.Err() != nil:
		return context.Cause(c.ctx)
	case c.scope.ended:
		return newError(ErrInvalidCall, "a call was made after the agent, step or tool that it belongs to had returned")
	case len(s.calls) >= int(limit):
		return newError(ErrInvalidCall, "the run has %d open calls, the limit (limits.open_calls); make them in batches", limit)
	}
	s.send(s.numbered(c.scope, c.message))
	s.calls[c.message.Number], c.scope.calls[c.message.Number] = c, c
	if c.body != nil {
		c.seed = c.scope.seedFor(c.message)
	}
	return nil
}

func (s *session) note(sc *scope, message *pb.Call) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !sc.ended && s.stopped == nil {
		note := s.numbered(sc, message)
		s.notes = append(s.notes[max(0, len(s.notes)-unconfirmedNotes):], note)
		s.send(note)
	}
}

func (s *session) numbered(sc *scope, message *pb.Call) *pb.AgentMessage {
	s.lastNumber++
	message.Number, message.Parent = s.lastNumber, sc.number
	return &pb.AgentMessage{Body: &pb.AgentMessage_Call{Call: message}}
}

// next waits for the call's next delta. It returns nil once the call has ended.
func (c *call) next() *pb.Delta {
	s := c.scope.session
	s.mu.Lock()
	defer s.mu.Unlock()
	for len(c.deltas) == 0 && !c.ended {
		woken := make(chan struct{})
		counted := 1
		if _, isTimed := c.ctx.Deadline(); isTimed {
			counted = 0
		}
		s.waiters += counted
		c.wake = func() {
			s.waiters -= counted
			c.wake = nil
			close(woken)
		}
		s.stir()
		s.mu.Unlock()
		select {
		case <-woken:
		case <-c.ctx.Done():
			c.abandon(context.Cause(c.ctx))
		}
		s.mu.Lock()
	}
	if len(c.deltas) == 0 {
		return nil
	}
	delta := c.deltas[0]
	c.deltas = c.deltas[1:]
	return delta
}

func (c *call) wait() ([]byte, error) {
	for c.next() != nil {
	}
	return c.result, c.err
}

// abandon cancels the call, unless it has ended.
func (c *call) abandon(why error) {
	c.scope.session.mu.Lock()
	defer c.scope.session.mu.Unlock()
	c.cancel(why)
}

// The methods from here to startBody need the session's lock.

func (c *call) cancel(why error) {
	if !c.ended && !c.scope.ended {
		c.cancelled = true
		c.sendSequel(&pb.AgentMessage{Body: &pb.AgentMessage_Cancel{Cancel: &pb.Cancel{Number: c.message.Number}}})
	}
	c.end(nil, why)
}

func (c *call) end(result []byte, err error) {
	if c.ended {
		return
	}
	c.ended, c.result, c.err = true, result, err
	// A tool that outlasts the agent can no longer be cancelled, so it runs to its end.
	if c.inner != nil && (c.cancelled || c.answered || c.scope != c.scope.session.root) {
		c.inner.end()
	}
	if c.wake != nil {
		c.wake()
	}
	if c.onEnd != nil {
		c.onEnd(err)
	}
}

func (c *call) forget() {
	delete(c.scope.session.calls, c.message.Number)
	delete(c.scope.calls, c.message.Number)
	if c.inner != nil {
		c.inner.end()
	}
}

// The daemon cancels what a body leaves open, and sends no outcome for it.
func (sc *scope) end() {
	sc.ended = true
	for _, c := range sc.calls {
		c.forget()
		c.end(nil, context.Canceled)
	}
	sc.cancel(context.Canceled)
}

func (c *call) sendSequel(message *pb.AgentMessage) {
	c.sequels = append(c.sequels, message)
	c.scope.session.send(message)
}

func (s *session) send(message *pb.AgentMessage) {
	if s.stopped == nil {
		s.outbox = append(s.outbox, message)
		nudge(s.mail)
		s.stir()
	}
}

func (s *session) stir() {
	s.stirredAt = time.Now()
	nudge(s.stirs)
}

func (s *session) stop(why error) {
	if s.stopped != nil {
		return
	}
	if s.onStop != nil {
		s.onStop(why)
	}
	s.stopped = why
	for _, c := range s.calls {
		if c.inner != nil {
			c.inner.cancel(why)
		}
	}
	for _, c := range s.calls {
		c.end(nil, why)
	}
	s.root.cancel(why)
	close(s.closed)
}

func (s *session) hasToolAtStake() bool {
	for _, c := range s.calls {
		if c.inner != nil && c.message.Function == "tool" && !c.cancelled {
			return true
		}
	}
	return false
}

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

func (s *session) leaseIsFresh() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.freshUntil.IsZero() || time.Now().Before(s.freshUntil)
}

// finishWith tells the daemon that the agent has returned. What it left open is the daemon's to cancel.
func (s *session) finishWith(output []byte, err error) {
	finish := &pb.Finish{Output: output}
	if err != nil {
		finish.Failure, finish.CauseSeq = toFailure(err), causeSeq(err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.root.ended = true
	// Stopping a tool halfway would leave its effect unknown, for the sake of ending a moment sooner.
	for s.hasToolAtStake() && s.stopped == nil {
		s.mu.Unlock()
		time.Sleep(quietTime)
		s.mu.Lock()
	}
	if s.stopped == nil {
		s.finish = &pb.AgentMessage{Body: &pb.AgentMessage_Finish{Finish: finish}}
		s.send(s.finish)
	}
}

// release leaves the run unfinished. What the agent does as it unwinds is not recorded.
func (s *session) release() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.send(&pb.AgentMessage{Body: &pb.AgentMessage_Release{Release: &pb.Release{}}})
	s.stop(newError(ErrLeaseLost, "this process has let go of the run"))
}

func nudge(signal chan struct{}) {
	select {
	case signal <- struct{}{}:
	default:
	}
}
