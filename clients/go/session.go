package chidori

import (
	"context"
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

func newSession(token string, sites sites) *session {
	s := &session{
		id: sessionCount.Add(1), token: token, sites: sites, calls: map[uint64]*call{},
		opened: make(chan struct{}), closed: make(chan struct{}),
		stirs: make(chan struct{}, 1), mail: make(chan struct{}, 1),
	}
	s.root = s.newScope(0)
	return s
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

// The methods from here to hasToolAtStake need the session's lock.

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
