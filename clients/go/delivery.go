package chidori

import (
	"context"
	"time"

	pb "chidori.invalid/chidori/chidoriv1"
)

const (
	// How long the agent may run on after one outcome before it gets the next.
	turnAlone       = time.Millisecond
	turnAmongOthers = 50 * time.Millisecond

	// How long the run must be still before it is called blocked, and before it is checked for idleness.
	blockedTime = time.Millisecond
	quietTime   = 15 * time.Millisecond
	slowestLook = 2 * time.Second
)

type report struct {
	received, lastNumber uint64
	idle                 bool
}

func (s *session) receive(message *pb.DaemonMessage) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.received++
	switch body := message.Body.(type) {
	case *pb.DaemonMessage_Closed:
		s.lastWord = body.Closed
		s.stop(closedError(body.Closed))
		return
	case *pb.DaemonMessage_Opened:
		if s.info == nil {
			s.info, s.root.seed = body.Opened, body.Opened.Seed
			close(s.opened)
		}
	case *pb.DaemonMessage_Outcome:
		s.acknowledge(body.Outcome)
	case *pb.DaemonMessage_Delta:
		if c := s.calls[body.Delta.Number]; c != nil {
			c.hasDeltas = true
		}
	}
	s.inbox = append(s.inbox, message)
	s.stir()
}

func (s *session) acknowledge(outcome *pb.Outcome) {
	if outcome.Seq != 0 {
		s.seqs = append(s.seqs, outcome.Seq)
	}
	if c := s.calls[outcome.Number]; c != nil {
		c.answered = true
	}
	for len(s.notes) > 0 && s.notes[0].GetCall().Number < outcome.Number {
		s.notes = s.notes[1:]
	}
}

// deliver hands the agent what the daemon sends, in order, and tells the daemon when the agent is blocked.
func (s *session) deliver() {
	for delay := blockedTime; ; {
		s.handOverAll()
		var look <-chan time.Time
		if delay > 0 {
			look = time.After(delay)
		}
		select {
		case <-s.closed:
			return
		case <-s.stirs:
			delay = blockedTime
		case <-look:
			if s.lookAtAgent(delay > blockedTime) {
				delay = 0
			} else { // A timer or I/O may end without a stir.
				delay = min(max(2*delay, quietTime), slowestLook)
			}
		}
	}
}

func (s *session) handOverAll() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for turn := turnAlone; len(s.inbox) > 0; {
		if len(s.calls) > 1 {
			turn = turnAmongOthers
		}
		if head := s.inbox[0]; head.GetOutcome() != nil {
			s.mu.Unlock()
			settle(max(turn, s.owedTurn))
			s.mu.Lock()
			if len(s.inbox) == 0 || s.inbox[0] != head { // A reconnect has changed it.
				continue
			}
			s.owedTurn, turn = turnAlone, turnAlone
			if len(s.calls) > 1 {
				s.owedTurn = turnAmongOthers
			}
		}
		message := s.inbox[0]
		s.inbox[0], s.inbox = nil, s.inbox[1:]
		s.handOver(message)
	}
}

func (s *session) handOver(message *pb.DaemonMessage) {
	switch body := message.Body.(type) {
	case *pb.DaemonMessage_Outcome:
		if c := s.current(body.Outcome.Number); c != nil {
			c.forget()
			if failure := body.Outcome.Failure; failure != nil {
				c.end(nil, fromFailure(failure, body.Outcome.Seq))
			} else {
				c.end(body.Outcome.Result, nil)
			}
		}
	case *pb.DaemonMessage_Proceed:
		if c := s.current(body.Proceed.Number); c != nil && c.body != nil && c.inner == nil && !c.ended && !c.scope.ended {
			s.startBody(c, body.Proceed.IdempotencyKey)
		}
	case *pb.DaemonMessage_Delta:
		if c := s.current(body.Delta.Number); c != nil && !c.ended {
			c.deltas = append(c.deltas, body.Delta.Delta)
			if c.wake != nil {
				c.wake()
			}
		}
	case *pb.DaemonMessage_Live:
		if body.Live.Parent == 0 {
			s.root.live = true
		} else if c := s.calls[body.Live.Parent]; c != nil && c.inner != nil {
			c.inner.live = true
		}
	}
}

// current is an open call. If its context has ended, the cancel comes first, however slow its goroutine is.
func (s *session) current(number uint64) *call {
	c := s.calls[number]
	if c != nil && c.ctx.Err() != nil {
		c.cancel(context.Cause(c.ctx))
	}
	return c
}

// lookAtAgent reports what the daemon needs to know. It returns true if only a stir can change that.
func (s *session) lookAtAgent(isQuiet bool) bool {
	s.mu.Lock()
	since, waiters, isDue := s.stirredAt, s.waiters, s.reported.idle
	var labels []string
	for _, sc := range s.runningScopes() {
		labels, isDue = append(labels, sc.label), isDue || !sc.live
	}
	s.mu.Unlock()

	mayBeIdle := isQuiet && waiters > 0
	if !isDue && !mayBeIdle {
		return waiters == 0
	}
	settle(turnAmongOthers)
	idle := mayBeIdle && countGoroutines(labels, quietTime/2) == waiters

	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.stirredAt.Equal(since) || len(s.inbox) > 0 {
		return false
	}
	now := report{s.received, s.lastNumber, idle}
	if now != s.reported && (idle || isDue) && s.stopped == nil && s.finish == nil {
		s.reported = now
		s.outbox = append(s.outbox, &pb.AgentMessage{Body: &pb.AgentMessage_Blocked{Blocked: &pb.Blocked{Received: s.received, Idle: idle}}})
		nudge(s.mail)
	}
	return idle || waiters == 0
}

func (s *session) runningScopes() []*scope {
	scopes := []*scope{s.root}
	for _, c := range s.calls {
		if c.inner != nil && !c.inner.ended {
			scopes = append(scopes, c.inner)
		}
	}
	return scopes
}
