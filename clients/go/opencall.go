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

// The methods from here on need the session's lock.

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

func (c *call) sendSequel(message *pb.AgentMessage) {
	c.sequels = append(c.sequels, message)
	c.scope.session.send(message)
}
