// This file has the state of one call, from when it is made until its outcome is handed over.

package chidori

import (
	"context"

	pb "chidori.invalid/chidori/chidoriv1"
)

// A call is open from when the agent makes it until its outcome is handed over.
type call struct {
	ctx     context.Context
	scope   *scope
	message *pb.Call
	fn      func(context.Context) ([]byte, error) // the function of a step or tool
	seed    string                                // for the random numbers of fn
	inner   *scope                                // the scope of fn, once that has started
	onEnd   func(error)                           // for a call that no goroutine waits for; it runs under the session's lock

	isRetried   func(error) bool // which errors of fn the call's retry policy covers; nil for all
	needsDeltas bool             // the caller reads the result as it streams
	keptResult  []byte           // what fn returned, which the daemon need not send back

	followUps []*pb.AgentMessage // its completion and cancel, which a reconnect repeats until the outcome arrives
	deltas    []*pb.Delta
	wake      func() // set while a goroutine waits

	hasDeltas bool // a delta has arrived on the present stream
	answered  bool // the outcome has arrived, though it may not have been handed over yet
	cancelled bool // the agent has cancelled the call
	ended     bool // result and err are set

	result []byte
	err    error
}

// next waits for the call's next delta. It returns nil once the call has ended.
func (c *call) next() *pb.Delta {
	s := c.scope.session
	s.mu.Lock()
	defer s.mu.Unlock()
	for len(c.deltas) == 0 && !c.ended {
		woken := make(chan struct{})
		counted := 1 // A goroutine with a deadline can wake by itself, so it does not count as a waiter.
		if _, isTimed := c.ctx.Deadline(); isTimed {
			counted = 0
		}
		s.waiters += counted
		c.wake = func() {
			s.waiters -= counted
			c.wake = nil
			close(woken)
		}
		s.notify()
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

// The methods from here on need the session's lock.

func (c *call) cancel(why error) {
	if !c.ended && !c.scope.ended {
		c.cancelled = true
		c.sendFollowUp(&pb.AgentMessage{Body: &pb.AgentMessage_Cancel{Cancel: &pb.Cancel{Number: c.message.Number}}})
	}
	c.end(nil, why)
}

func (c *call) end(result []byte, err error) {
	if c.ended {
		return
	}
	c.ended, c.result, c.err = true, result, err
	// Stop the call's function too. The exception is a top-level tool that the agent has left running, which may
	// finish.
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

func (c *call) sendFollowUp(message *pb.AgentMessage) {
	c.followUps = append(c.followUps, message)
	c.scope.session.send(message)
}
