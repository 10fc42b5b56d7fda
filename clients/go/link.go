// This file carries a session over a gRPC stream, reconnects when the stream breaks, and keeps the lease alive.

package chidori

import (
	"cmp"
	"context"
	"maps"
	"slices"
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

// stayConnected carries a session on a stream of its own, and opens another whenever that breaks. It gives up after a
// minute without a daemon.
func (c *Client) stayConnected(ctx context.Context, s *session) {
	for heardAt := time.Now(); ; {
		if c.runStream(ctx, s) {
			heardAt = time.Now()
		}
		s.mu.Lock()
		// Only this process knows whether a started tool took effect, so it waits for the daemon however long it takes.
		if time.Since(heardAt) > giveUpAfter && !s.hasStartedTool() {
			s.stop(newError(ErrUnavailable, "no daemon at %s for a minute; the run goes on once it is resumed", c.daemon.address))
		}
		s.mu.Unlock()
		select {
		case <-s.closed:
			return
		case <-time.After(retryDelay):
			c.daemon.restartIfCrashed(ctx)
		}
	}
}

// runStream carries the session until it or the stream ends. It reports whether anything came from the daemon.
func (c *Client) runStream(ctx context.Context, s *session) (heard bool) {
	ctx, disconnect := context.WithCancel(ctx)
	defer disconnect()
	stream, err := c.hostCall.Session(ctx)
	if err != nil || !s.queueOpening() {
		return false
	}
	openedAt, written := time.Now(), make(chan struct{})
	go func() {
		defer close(written)
		s.write(ctx, stream)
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
			if ttl := time.Duration(message.GetOpened().GetLeaseTtlMs()) * time.Millisecond; ttl > 0 {
				s.renew(openedAt.Add(ttl))
				go c.sendHeartbeats(ctx, s, ttl)
			}
			s.receive(message)
			if message.GetClosed() != nil {
				return true
			}
		}
	}
}

func (s *session) write(ctx context.Context, stream pb.HostCall_SessionClient) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-s.outboxReady:
		}
		s.mu.Lock()
		messages := s.outbox
		s.outbox = nil
		s.mu.Unlock()
		for _, frame := range framesOf(messages) {
			if stream.Send(frame) != nil {
				return // The reader notices a broken stream.
			}
		}
	}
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

// queueOpening fills the outbox with the messages that open the run on a new stream, which repeat everything that the
// daemon may not have. It returns false if the session has stopped.
func (s *session) queueOpening() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stopped != nil {
		return false
	}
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
		if c.hasDeltas { // The daemon starts each stream from the beginning.
			reset := &pb.CallDelta{Number: number, Delta: &pb.Delta{Kind: "reset"}}
			s.inbox, c.hasDeltas = append(s.inbox, &pb.DaemonMessage{Body: &pb.DaemonMessage_Delta{Delta: reset}}), false
		}
	}
	slices.SortFunc(calls, func(a, b *pb.AgentMessage) int { return cmp.Compare(a.GetCall().Number, b.GetCall().Number) })
	open := &pb.AgentMessage{Body: &pb.AgentMessage_Open{Open: &pb.OpenRequest{Token: s.token, Received: ranges(s.seqs)}}}
	s.outbox = slices.Concat([]*pb.AgentMessage{open}, calls, followUps)
	if s.finish != nil {
		s.outbox = append(s.outbox, s.finish)
	}
	wakeUp(s.outboxReady)
	s.notify()
	return true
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
