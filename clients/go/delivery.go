// This file hands the daemon's messages to the agent, and tells the daemon when the agent is blocked or idle.
//
// Replay should repeat the agent's races. So outcomes are handed over one at a time, and after each the agent's
// goroutines get a turn, in which they run until they block.

package chidori

import (
	"context"
	"slices"
	"time"

	pb "chidori.invalid/chidori/chidoriv1"
)

const (
	// The longest turn that the agent gets after an outcome: when it has one open call, and when it has several.
	turnAlone       = time.Millisecond
	turnAmongOthers = 50 * time.Millisecond

	// How long the session must be unchanged before the agent is checked for being blocked, and for being idle.
	blockedTime   = time.Millisecond
	quietTime     = 15 * time.Millisecond
	maxCheckDelay = 2 * time.Second
	// The same for being idle, after a completion or a cancel. Its outcome is on its way, and the check is costly.
	quietTimeAfterFollowUp = 200 * time.Millisecond
)

// A blockedReport is what a Blocked message told the daemon. It is kept so that the same is not sent twice.
type blockedReport struct {
	received, lastNumber uint64
	idle                 bool
}

// receive queues a message from the daemon, for deliver to hand over.
func (s *session) receive(message *pb.DaemonMessage) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.received++
	switch body := message.Body.(type) {
	case *pb.DaemonMessage_Closed:
		s.closeMessage = body.Closed
		s.stop(closedError(body.Closed))
		return
	case *pb.DaemonMessage_Opened:
		if s.info == nil {
			s.info, s.root.seed = body.Opened, body.Opened.Seed
			close(s.opened)
		}
	case *pb.DaemonMessage_Stretch:
		s.prefetched.fill(body.Stretch)
		return // An outcome always follows a prefetch batch.
	case *pb.DaemonMessage_Outcome:
		s.acknowledge(body.Outcome)
	case *pb.DaemonMessage_Delta:
		if c := s.calls[body.Delta.Number]; c != nil {
			c.hasDeltas = true
		}
	}
	s.inbox = append(s.inbox, message)
	s.notify()
}

// acknowledge notes that an outcome has arrived, so that a reconnect repeats neither its call nor any earlier note.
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
		var check <-chan time.Time
		if delay > 0 {
			check = time.After(delay)
		}
		select {
		case <-s.closed:
			return
		case <-s.changes:
			delay = blockedTime
		case <-check:
			if s.reportIfBlocked(delay) {
				delay = 0
			} else { // A timer or I/O may end without notifying the session, so check again later.
				delay = min(max(2*delay, quietTime), maxCheckDelay)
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
			waitUntilBlocked(max(turn, s.owedTurn))
			s.mu.Lock()
			if len(s.inbox) == 0 || s.inbox[0] != head { // A reconnect has changed it.
				continue
			}
			if !s.putPatchFirst() {
				return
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

// putPatchFirst moves the answer to Patched to the front of the inbox, and returns false if that answer has yet to
// come. Code without the call went straight on at this point, so an outcome that was handed over in between could
// change how a race ends.
func (s *session) putPatchFirst() bool {
	s.openPatches = slices.DeleteFunc(s.openPatches, func(number uint64) bool { return s.calls[number] == nil })
	if len(s.openPatches) == 0 {
		return true
	}
	for index, message := range s.inbox {
		if message.GetOutcome().GetNumber() == s.openPatches[0] {
			copy(s.inbox[1:], s.inbox[:index])
			s.inbox[0] = message
			return true
		}
	}
	return false
}

func (s *session) handOver(message *pb.DaemonMessage) {
	switch body := message.Body.(type) {
	case *pb.DaemonMessage_Outcome:
		if c := s.openCall(body.Outcome.Number); c != nil {
			c.forget()
			if failure := body.Outcome.Failure; failure != nil {
				c.end(nil, fromFailure(failure, body.Outcome.Seq))
			} else if body.Outcome.AsCompleted {
				c.end(c.keptResult, nil)
			} else {
				c.end(body.Outcome.Result, nil)
			}
		}
	case *pb.DaemonMessage_Proceed:
		if c := s.openCall(body.Proceed.Number); c != nil && c.fn != nil && !c.ended && !c.scope.ended {
			s.startAttempt(c, body.Proceed)
		}
	case *pb.DaemonMessage_Delta:
		if c := s.openCall(body.Delta.Number); c != nil && !c.ended {
			c.deltas = append(c.deltas, body.Delta.Delta)
			if c.wake != nil {
				c.wake()
			}
		}
	case *pb.DaemonMessage_Live:
		s.mustAskFirst = body.Live.AskFirst
		if body.Live.Parent == 0 {
			s.root.live = true
		} else if c := s.calls[body.Live.Parent]; c != nil && c.inner != nil {
			c.inner.live = true
		}
	}
}

// openCall returns the open call with this number, or nil. If the call's context has ended, it cancels the call first,
// so that the result does not depend on how soon the waiting goroutine notices.
func (s *session) openCall(number uint64) *call {
	c := s.calls[number]
	if c != nil && c.ctx.Err() != nil {
		c.cancel(context.Cause(c.ctx))
	}
	return c
}

// reportIfBlocked tells the daemon that the agent is blocked, if it is replaying, or that it is idle. It returns true
// if there is no need to check again until the session changes.
func (s *session) reportIfBlocked(quietFor time.Duration) bool {
	s.mu.Lock()
	s.flush() // A step that started early is still running, so its call goes ahead of its completion.
	since, waiters, mustReport := s.changedAt, s.waiters, s.reported.idle
	isQuiet := quietFor >= quietTimeAfterFollowUp || quietFor >= quietTime && !s.hasFollowUps()
	var labels []string
	for _, sc := range s.runningScopes() {
		labels, mustReport = append(labels, sc.label), mustReport || !sc.live
	}
	s.mu.Unlock()

	mayBeIdle := isQuiet && waiters > 0
	if !mustReport && !mayBeIdle {
		return waiters == 0
	}
	waitUntilBlocked(turnAmongOthers)
	idle := mayBeIdle && countGoroutines(labels, quietTime/2) == waiters

	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.changedAt.Equal(since) || len(s.inbox) > 0 {
		return false
	}
	now := blockedReport{s.received, s.lastNumber, idle}
	if now != s.reported && (idle || mustReport) && s.stopped == nil && s.finish == nil {
		s.reported = now
		s.enqueue(&pb.AgentMessage{Body: &pb.AgentMessage_Blocked{Blocked: &pb.Blocked{Received: s.received, Idle: idle}}})
		s.flush()
	}
	return idle || waiters == 0
}

func (s *session) hasFollowUps() bool {
	for _, c := range s.calls {
		if len(c.followUps) > 0 {
			return true
		}
	}
	return false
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
