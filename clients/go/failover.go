// This file follows the active one of several daemons.

package chidori

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"
)

const (
	checkTimeout       = time.Second
	checkPause         = time.Second
	checkPauseInOutage = 100 * time.Millisecond
	longestSilence     = 5 * time.Second // A daemon may just be busy, so it is not left for a mere standby any sooner.
)

type health int

const (
	healthUnknown health = iota
	healthActive
	healthStandby
	healthSilent
	healthDown
)

// A follower sends each request to the active daemon, or else to a standby, which forwards it. It checks their health
// to find out. Keepalives would not do, since a daemon that has halted for lack of its lease still answers them.
type follower struct {
	addresses  []string
	conns      []atomic.Pointer[grpc.ClientConn]
	current    atomic.Int64
	answeredAt time.Time // when the current daemon last answered a check
	stop       context.CancelFunc
	stopped    chan struct{}
}

// follow returns once it has chosen a daemon, which may take a second.
func follow(addresses []string) (connection, error) {
	f := &follower{addresses: addresses, conns: make([]atomic.Pointer[grpc.ClientConn], len(addresses)), stopped: make(chan struct{})}
	for i, address := range addresses {
		conn, err := dial(address)
		if err != nil {
			return nil, errors.Join(err, f.closeAll())
		}
		f.conns[i].Store(conn)
	}
	ctx, stop := context.WithCancel(context.Background())
	f.stop = stop
	go f.keepChoosing(ctx, f.choose(ctx))
	return f, nil
}

func (f *follower) Invoke(ctx context.Context, method string, request, answer any, options ...grpc.CallOption) error {
	return f.conns[f.current.Load()].Load().Invoke(ctx, method, request, answer, options...)
}

func (f *follower) NewStream(ctx context.Context, kind *grpc.StreamDesc, method string, options ...grpc.CallOption) (grpc.ClientStream, error) {
	return f.conns[f.current.Load()].Load().NewStream(ctx, kind, method, options...)
}

func (f *follower) Close() error {
	f.stop()
	<-f.stopped
	return f.closeAll()
}

func (f *follower) closeAll() (err error) {
	for i := range f.conns {
		if conn := f.conns[i].Load(); conn != nil {
			err = errors.Join(err, conn.Close())
		}
	}
	return err
}

func (f *follower) keepChoosing(ctx context.Context, hasAnswered bool) {
	defer close(f.stopped)
	for {
		pause := checkPauseInOutage
		if hasAnswered {
			pause = checkPause
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
			hasAnswered = f.choose(ctx)
		}
	}
}

// choose checks the health of every daemon, and switches to the active one, or else to a standby. It reports whether
// it found either.
func (f *follower) choose(ctx context.Context) bool {
	type answer struct {
		index  int
		health health
	}
	answers := make(chan answer, len(f.conns))
	for i := range f.conns {
		go func() { answers <- answer{i, check(ctx, f.conns[i].Load())} }()
	}
	current, found := int(f.current.Load()), make([]health, len(f.conns))
	isInUse := func() bool { return time.Since(f.answeredAt) < longestSilence }
	for range f.conns {
		next := <-answers
		found[next.index] = next.health
		// Two addresses may lead to one daemon, so an address that is in use is not left before it has had its say.
		if slices.Contains(found, healthActive) && (found[current] != healthUnknown || !isInUse()) {
			break
		}
	}
	wanted := healthActive
	if mayBeBusy := found[current] == healthSilent && isInUse(); !mayBeBusy && !slices.Contains(found, wanted) {
		wanted = healthStandby
	}
	if !slices.Contains(found, wanted) {
		return false
	}
	if found[current] != wanted {
		f.move(current, slices.Index(found, wanted))
	}
	f.answeredAt = time.Now()
	return true
}

// move ends the requests to the daemon that is left, as if their connection had broken. Their callers send them again.
func (f *follower) move(from, to int) {
	f.current.Store(int64(to))
	if fresh, err := dial(f.addresses[from]); err == nil { // If CHIDORI_CA has gone since, keepalives are all there is.
		_ = f.conns[from].Swap(fresh).Close()
	}
}

func check(ctx context.Context, conn *grpc.ClientConn) health {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	answer, err := healthpb.NewHealthClient(conn).Check(ctx, &healthpb.HealthCheckRequest{})
	switch {
	case answer.GetStatus() == healthpb.HealthCheckResponse_SERVING:
		return healthActive
	case err == nil:
		return healthStandby
	case status.Code(err) == codes.DeadlineExceeded:
		return healthSilent
	}
	return healthDown
}
