// This file has the session of one run. link.go connects it to the daemon, and delivery.go hands it the outcomes.

package chidori

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	pb "chidori.invalid/chidori/chidoriv1"
)

// unconfirmedNotes is how many Log calls are kept, to be sent again after a reconnect.
const unconfirmedNotes = 1000

var sessionCount atomic.Uint64

// A session is one run as its agent sees it. It keeps the open calls, and all that a reconnect must send again.
type session struct {
	id         uint64
	token      string
	sites      sites
	opened     chan struct{}
	closed     chan struct{}
	dropped    chan struct{} // closed once the session has left its link
	changes    chan struct{} // wakes the goroutine that hands outcomes over
	link       *link
	isAttached bool // the daemon has not launched this process

	info     *pb.OpenResponse // set once, before opened is closed
	owedTurn time.Duration    // how long the receiver of the last outcome may run; only deliver uses it
	onStop   func(error)      // if set, called before the agent can notice that the run has stopped

	mu           sync.Mutex // guards the fields below, and those of the scopes and calls
	root         *scope
	calls        map[uint64]*call
	lastNumber   uint64
	waiters      int // goroutines that only a message from the daemon can wake
	changedAt    time.Time
	notes        []*pb.AgentMessage // Log calls that the daemon may not have yet
	finish       *pb.AgentMessage   // the agent's outcome, once it is sent
	outbox       []*pb.AgentMessage
	inbox        []*pb.DaemonMessage
	openPatches  []uint64 // the numbers of the calls of Patched that may still be open
	received     uint64   // how many messages have arrived on the present stream
	seqs         []uint64 // of every outcome that has arrived
	prefetched   prefetchBatch
	reported     blockedReport
	mustAskFirst bool // the run is paused, so no step may start early
	isOnStream   bool // the run has been opened on the present stream
	openedAt     time.Time
	freshUntil   time.Time // when the lease may expire; zero if it never does
	closeMessage *pb.Closed
	stopped      error // why the run cannot continue here
}

func newSession(token string, sites sites) *session {
	s := &session{
		id: sessionCount.Add(1), token: token, sites: sites, calls: map[uint64]*call{},
		opened: make(chan struct{}), closed: make(chan struct{}), dropped: make(chan struct{}),
		changes: make(chan struct{}, 1),
	}
	s.root = s.newScope(0)
	return s
}

// issue numbers a call, and sends it unless its outcome was prefetched.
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
	entry, message := s.takePrefetched(c), s.numbered(c.scope, c.message)
	s.calls[c.message.Number], c.scope.calls[c.message.Number] = c, c
	if c.message.Function == "patched" {
		s.openPatches = append(s.openPatches, c.message.Number)
	}
	if c.fn != nil {
		c.seed = c.scope.seedFor(c.message)
	}
	if entry != nil {
		// The outcome waits its turn like any other, so the agent's goroutines run in the same order.
		outcome := &pb.Outcome{Number: c.message.Number, Seq: entry.Seq, Result: entry.Result}
		s.acknowledge(outcome)
		s.inbox = append(s.inbox, &pb.DaemonMessage{Body: &pb.DaemonMessage_Outcome{Outcome: outcome}})
		s.notify()
		return nil
	}
	s.prefetched.invalidate(c.message.Number)
	if c.message.Started = s.mayStartEarly(c); !c.message.Started {
		s.send(message)
		return nil
	}
	// The call goes in one frame with its completion, unless the step takes so long that deliver sends it first.
	s.enqueue(message)
	s.notify()
	s.startAttempt(c, &pb.Proceed{})
	c.inner.live = true
	return nil
}

// takePrefetched returns the recorded outcome of a call that is about to be made, or nil.
func (s *session) takePrefetched(c *call) *pb.Recorded {
	if len(s.calls) > 0 || c.scope != s.root || c.needsDeltas {
		return nil
	}
	return s.prefetched.take(c.message)
}

// mayStartEarly reports whether a call is a step that may start before the daemon has heard of it. A launched agent's
// step may not: it can send a request to the gateway, and the daemon must know by then which step is running.
func (s *session) mayStartEarly(c *call) bool {
	return c.message.Function == "step" && c.message.Retry == nil && c.scope.live && s.isAttached && !s.mustAskFirst
}

// note sends a call that gets no outcome.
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

// The methods from here to hasStartedTool need the session's lock.

func (s *session) send(message *pb.AgentMessage) {
	if s.stopped == nil {
		s.enqueue(message)
		s.flush()
		s.notify()
	}
}

// enqueue adds a message to the outbox, after the news of any prefetched outcomes that were taken before it.
func (s *session) enqueue(message *pb.AgentMessage) {
	if taken := s.prefetched.reportTaken(); taken != nil {
		s.outbox = append(s.outbox, taken)
	}
	s.outbox = append(s.outbox, message)
}

// flush has the link send the outbox.
func (s *session) flush() {
	if len(s.outbox) > 0 {
		s.link.markPending(s)
	}
}

// notify tells deliver that the session has changed.
func (s *session) notify() {
	s.changedAt = time.Now()
	wakeUp(s.changes)
}

// stop ends the session. Open calls fail with why, and so does every later one.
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

// hasStartedTool reports whether a tool has started and has no outcome yet. Leaving now could put it in doubt.
func (s *session) hasStartedTool() bool {
	for _, c := range s.calls {
		if c.inner != nil && c.message.Function == "tool" && !c.cancelled {
			return true
		}
	}
	return false
}

// awaitedFunction returns the function of a call that the agent still waits for, other than a timer, or "".
func (s *session) awaitedFunction() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, number := range slices.Sorted(maps.Keys(s.calls)) {
		c := s.openCall(number)
		if c != nil && !c.cancelled && c.message.Function != "sleep" && c.message.Function != "timeout" {
			return c.message.Function
		}
	}
	return ""
}

// leaseIsFresh returns false if the lease may have expired unnoticed.
func (s *session) leaseIsFresh() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.freshUntil.IsZero() || time.Now().Before(s.freshUntil)
}

// finishWith sends the agent's outcome, once its running tools have ended. The daemon cancels whatever else is open.
func (s *session) finishWith(output []byte, err error) {
	finish := &pb.Finish{Output: output}
	if err != nil {
		finish.Failure, finish.CauseSeq = toFailure(err), causeSeq(err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.root.ended = true
	// Stopping a tool halfway would leave it unknown whether its side effect happened.
	for s.hasStartedTool() && s.stopped == nil {
		s.mu.Unlock()
		time.Sleep(quietTime)
		s.mu.Lock()
	}
	if s.stopped == nil {
		s.finish = &pb.AgentMessage{Body: &pb.AgentMessage_Finish{Finish: finish}}
		s.send(s.finish)
	}
}

// release gives up the lease, and leaves the run unfinished. Nothing that the agent does afterwards is recorded.
func (s *session) release() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.send(&pb.AgentMessage{Body: &pb.AgentMessage_Release{Release: &pb.Release{}}})
	s.stop(newError(ErrLeaseLost, "this process has let go of the run"))
}

// wakeUp signals a channel without blocking. A signal that is pending already is enough.
func wakeUp(signal chan struct{}) {
	select {
	case signal <- struct{}{}:
	default:
	}
}
