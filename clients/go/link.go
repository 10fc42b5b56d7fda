// This file carries a client's sessions over one gRPC stream, reconnects when that breaks, and keeps the leases alive.

package chidori

import (
	"cmp"
	"context"
	"maps"
	"runtime"
	"runtime/pprof"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	pb "chidori.invalid/chidori/chidoriv1"
)

const (
	retryDelay     = 50 * time.Millisecond
	giveUpAfter    = time.Minute
	releaseTimeout = 2 * time.Second
	frameBytes     = 1 << 20 // A frame is closed once it is this full, and a larger message has a frame of its own.
)

// A link carries sessions on one stream, so that their messages can share frames. It lasts until its last session has
// left. A session's id is its handle on the stream.
type link struct {
	client     *Client
	disconnect context.CancelFunc
	hasPending chan struct{} // wakes the goroutine that writes to the stream

	mu       sync.Mutex // guards the fields below; never take a session's lock while holding it
	sessions map[uint64]*session
	pending  []*session // those that have something to send
}

// connect puts a session on the client's link, and starts a link if there is none.
func (c *Client) connect(s *session) {
	c.linking.Lock()
	defer c.linking.Unlock()
	if c.link == nil || !c.link.add(s) {
		ctx, disconnect := context.WithCancel(context.Background())
		c.link = &link{client: c, disconnect: disconnect, hasPending: make(chan struct{}, 1), sessions: map[uint64]*session{s.id: s}}
		s.link = c.link
		go c.link.stayConnected(ctx)
	}
	s.link.markPending(s)
}

// add returns false if the link has ended.
func (l *link) add(s *session) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.sessions) == 0 {
		return false
	}
	s.link, l.sessions[s.id] = l, s
	return true
}

// drop takes a session off the link, unless it has left already.
func (l *link) drop(s *session) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.sessions[s.id] != nil {
		delete(l.sessions, s.id)
		close(s.dropped)
	}
	if len(l.sessions) == 0 {
		l.disconnect()
	}
}

func (l *link) markPending(sessions ...*session) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.pending = append(l.pending, sessions...)
	wakeUp(l.hasPending)
}

func (l *link) takePending() (pending []*session) {
	l.mu.Lock()
	defer l.mu.Unlock()
	pending, l.pending = l.pending, nil
	return pending
}

func (l *link) session(handle uint64) *session {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.sessions[handle]
}

func (l *link) allSessions() []*session {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Collect(maps.Values(l.sessions))
}

// stayConnected opens another stream whenever one breaks. It gives up on a session after a minute without a daemon.
func (l *link) stayConnected(ctx context.Context) {
	pprof.SetGoroutineLabels(ctx) // A step may have started this link, whose goroutines must not count as that step's.
	daemon := l.client.daemon
	for heardAt := time.Now(); ; {
		if l.runStream(ctx) {
			heardAt = time.Now()
		}
		l.takePending()
		for _, s := range l.allSessions() {
			s.mu.Lock()
			s.isOnStream = false
			// Only this process knows whether a started tool took effect, so it waits for the daemon however long it
			// takes.
			if time.Since(heardAt) > giveUpAfter && !s.hasStartedTool() {
				s.stop(newError(ErrUnavailable, "no daemon at %s for a minute; the run goes on once it is resumed", daemon.address))
			}
			if s.stopped != nil {
				l.drop(s)
			} else {
				l.markPending(s)
			}
			s.mu.Unlock()
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(retryDelay):
			daemon.restartIfCrashed(ctx)
		}
	}
}

// runStream carries the sessions until the link or the stream ends. It reports whether anything came from the daemon.
func (l *link) runStream(ctx context.Context) (heard bool) {
	ctx, disconnect := context.WithCancel(ctx)
	defer disconnect()
	stream, err := l.client.hostCall.Session(ctx)
	if err != nil {
		return false
	}
	written := make(chan struct{})
	go func() {
		defer close(written)
		l.write(ctx, stream)
	}()
	defer func() {
		disconnect()
		<-written // Otherwise this stream's writer could take the next stream's opening messages.
	}()
	for {
		frame, err := stream.Recv()
		if err != nil {
			return heard
		}
		heard = true
		for _, message := range frame.Messages {
			s := l.session(message.Handle)
			if s == nil {
				continue
			}
			if ttl := time.Duration(message.GetOpened().GetLeaseTtlMs()) * time.Millisecond; ttl > 0 {
				s.renewFromOpening(ttl)
				go l.client.sendHeartbeats(ctx, s, ttl)
			}
			s.receive(message)
			if message.GetClosed() != nil {
				l.drop(s)
			}
		}
	}
}

func (l *link) write(ctx context.Context, stream pb.HostCall_SessionClient) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-l.hasPending:
		}
		runtime.Gosched() // Goroutines that are ready to run may add to this frame, and the daemon's cost is per frame.
		var messages []*pb.AgentMessage
		for _, s := range l.takePending() {
			messages = append(messages, s.takeOutbox()...)
		}
		for _, frame := range framesOf(messages) {
			if stream.Send(frame) != nil {
				return // The reader notices a broken stream.
			}
		}
	}
}

// takeOutbox returns what the session has to send. On a stream that is new to it, those are its opening messages.
func (s *session) takeOutbox() (messages []*pb.AgentMessage) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.isOnStream {
		if s.stopped != nil {
			s.link.drop(s)
			return nil
		}
		s.queueOpening()
	}
	messages, s.outbox = s.outbox, nil
	for _, message := range messages {
		message.Handle = s.id
	}
	return messages
}

// framesOf batches messages into frames. The frame before a large one announces it, so that the daemon reads it only
// once it has the memory.
func framesOf(messages []*pb.AgentMessage) (frames []*pb.SessionRequest) {
	frame, size := &pb.SessionRequest{}, 0
	for i, message := range messages {
		messageBytes := proto.Size(message)
		if messageBytes > frameBytes {
			frame.NextFrameBytes = uint64(messageBytes)
			frames, frame = append(frames, frame), &pb.SessionRequest{}
		}
		frame.Messages, size = append(frame.Messages, message), size+messageBytes
		if size >= frameBytes || i == len(messages)-1 {
			frames, frame, size = append(frames, frame), &pb.SessionRequest{}, 0
		}
	}
	return frames
}

func (c *Client) sendHeartbeats(ctx context.Context, s *session, ttl time.Duration) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-s.dropped:
			return
		case <-time.After(ttl / 3):
		}
		until := time.Now().Add(ttl)
		attempt, cancel := context.WithDeadline(ctx, until)
		answer, err := c.hostCall.Heartbeat(attempt, &pb.HeartbeatRequest{Tokens: []string{s.token}})
		cancel()
		if err == nil && len(answer.Lost) == 0 { // The stream itself reports a lost daemon or lease.
			s.renew(until)
		}
	}
}

func (s *session) renew(until time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.freshUntil = until
}

func (s *session) renewFromOpening(ttl time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.freshUntil = s.openedAt.Add(ttl)
}

// queueOpening fills the outbox with the messages that open the run on a new stream, which repeat everything that the
// daemon may not have. The caller holds the session's lock.
func (s *session) queueOpening() {
	s.isOnStream, s.openedAt = true, time.Now()
	s.prefetched = prefetchBatch{} // The seqs in the request say which entries have been taken.
	s.received, s.reported = 0, blockedReport{}
	for _, sc := range s.runningScopes() {
		sc.live = false
	}
	s.inbox = slices.DeleteFunc(s.inbox, func(m *pb.DaemonMessage) bool { return m.GetOutcome() == nil && m.GetDelta() == nil })
	calls := slices.Clone(s.notes)
	var followUps []*pb.AgentMessage
	for _, number := range slices.Backward(slices.Sorted(maps.Keys(s.calls))) { // Children end before parents.
		c := s.calls[number]
		if c.answered {
			continue
		}
		calls = append(calls, &pb.AgentMessage{Body: &pb.AgentMessage_Call{Call: c.message}})
		followUps = append(followUps, c.followUps...)
		s.prefetched.lastSentNumber = max(s.prefetched.lastSentNumber, number)
		if c.hasDeltas { // The daemon starts each stream from the beginning.
			reset := &pb.CallDelta{Number: number, Delta: &pb.Delta{Kind: "reset"}}
			s.inbox, c.hasDeltas = append(s.inbox, &pb.DaemonMessage{Body: &pb.DaemonMessage_Delta{Delta: reset}}), false
		}
	}
	slices.SortFunc(calls, func(a, b *pb.AgentMessage) int { return cmp.Compare(a.GetCall().Number, b.GetCall().Number) })
	open := &pb.AgentMessage{Body: &pb.AgentMessage_Open{Open: &pb.OpenRequest{Token: s.token, Received: ranges(s.seqs), ReadAhead: true}}}
	s.outbox = slices.Concat([]*pb.AgentMessage{open}, calls, followUps)
	if s.finish != nil {
		s.outbox = append(s.outbox, s.finish)
	}
	s.notify()
}

// ranges compresses a list of seqs into half-open ranges.
func ranges(seqs []uint64) (found []*pb.SeqRange) {
	slices.Sort(seqs)
	for _, seq := range seqs {
		if last := len(found) - 1; last >= 0 && seq <= found[last].Stop {
			found[last].Stop = seq + 1
		} else {
			found = append(found, &pb.SeqRange{Start: seq, Stop: seq + 1})
		}
	}
	return found
}
