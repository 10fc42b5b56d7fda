package chidori

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"runtime/pprof"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	pb "chidori.invalid/chidori/chidoriv1"
)

const (
	requestTries = 40
	unwindTime   = 5 * time.Second
)

// A Client runs agents in this process, any number at once, over one connection.
type Client struct {
	daemon   *daemon
	conn     *grpc.ClientConn
	runs     pb.RunsClient
	hostCall pb.HostCallClient
}

// ClientOptions name a daemon.
type ClientOptions struct {
	Address string // by default CHIDORI_ADDR, and else the per-user daemon, which is started if need be
	Token   string // by default CHIDORI_TOKEN, and else the per-user daemon's own
}

// Connect finds the daemon.
func Connect(ctx context.Context, options ClientOptions) (*Client, error) {
	d, err := findDaemon(ctx, options.Address, options.Token)
	if err != nil {
		return nil, err
	}
	conn, err := d.dial()
	if err != nil {
		return nil, err
	}
	return &Client{d, conn, pb.NewRunsClient(conn), pb.NewHostCallClient(conn)}, nil
}

// Close ends the connection. End the client's runs first, by their contexts.
func (c *Client) Close() error { return c.conn.Close() }

// RunOptions are all optional.
type RunOptions struct {
	ID          string
	Model       string  // the default model; by default CHIDORI_MODEL
	Policy      string  // "trusted", "supervised", "untrusted" or a policy file's path; by default CHIDORI_POLICY, or else "trusted"
	BudgetUSD   float64 // the run pauses when it has spent this
	MaxCalls    uint64  // the run pauses when it has made this many
	Lax         bool    // a call whose args differ from its record gets that record, with a warning
	RetryFailed bool    // reopen a failed run at the call that made it fail
}

// Run runs main to its end in this process, and returns its recorded output or error.
//
// With the ID of an unfinished run, it resumes that. With that of a finished one, it gives the recorded end and
// runs nothing. If ctx ends first, the run is left interrupted, to be resumed by its ID.
func Run[I, O any](ctx context.Context, client *Client, main func(context.Context, I) (O, error), input I, options RunOptions) (O, error) {
	started, err := client.start(ctx, nameOf(main), input, options)
	if err != nil {
		return decoded[O](nil, err, "")
	}
	output, err := client.attend(ctx, agentOf(main), started.Run.Id, started.Token)
	return decoded[O](output, err, "the output")
}

// Replay runs main against a finished run's journal. Nothing goes live and nothing is written. Unless main makes
// the same calls and ends the same way, the error is [ErrDiverged].
func Replay[I, O any](ctx context.Context, client *Client, main func(context.Context, I) (O, error), id string) (O, error) {
	lease, err := ask(ctx, client, client.runs.Acquire, &pb.AcquireRequest{RunId: id, Replay: true, Lax: laxByDefault()})
	if err != nil {
		return decoded[O](nil, err, "")
	}
	output, err := client.attend(ctx, agentOf(main), id, lease.Token)
	return decoded[O](output, err, "the output")
}

// Signal puts a signal into a run's mailbox.
func (c *Client) Signal(ctx context.Context, id, name string, payload any) error {
	data, err := encode(payload, "payload", defaultLimits)
	if err == nil {
		// With a key, since it is sent again if the daemon restarts meanwhile.
		_, err = ask(ctx, c, c.runs.Signal, &pb.SignalRequest{RunId: id, Name: name, Payload: data, Key: rand.Text()})
	}
	return err
}

type agent func(ctx context.Context, s *session) ([]byte, error)

func agentOf[I, O any](main func(context.Context, I) (O, error)) agent {
	return func(ctx context.Context, s *session) ([]byte, error) {
		input, err := decoded[I](s.info.Input, nil, "the input")
		if err != nil {
			return nil, err
		}
		output, err := main(ctx, input)
		if err != nil {
			return nil, err
		}
		return encode(output, "output", s.info.Limits)
	}
}

func nameOf(function any) string {
	name := runtime.FuncForPC(reflect.ValueOf(function).Pointer()).Name()
	return name[strings.LastIndex(name, "/")+1:]
}

func laxByDefault() bool { return !slices.Contains([]string{"", "0"}, os.Getenv("CHIDORI_REPLAY_LAX")) }

func (c *Client) start(ctx context.Context, name string, input any, options RunOptions) (*pb.StartResponse, error) {
	if input == nil {
		input = struct{}{}
	}
	data, err := encode(input, "input", defaultLimits)
	if err != nil {
		return nil, err
	}
	terms, err := options.terms()
	if err != nil {
		return nil, err
	}
	host, _ := os.Hostname()
	folder, _ := os.Getwd()
	request := &pb.StartRequest{
		Id:    cmp.Or(options.ID, strings.ToLower(rand.Text()[:12])), // so that sending it again starts no second run
		Agent: name, Input: data, Terms: terms, Model: cmp.Or(options.Model, os.Getenv("CHIDORI_MODEL")),
		Attach: &pb.Owner{Host: host, Pid: uint32(os.Getpid()), WorkingFolder: folder},
		Lax:    options.Lax || laxByDefault(), RetryFailed: options.RetryFailed,
	}
	for _, variable := range os.Environ() {
		name, value, _ := strings.Cut(variable, "=")
		if value != "" && (strings.HasSuffix(name, "_API_KEY") || strings.HasSuffix(name, "_BASE_URL")) {
			request.CallerVariables = append(request.CallerVariables, name)
		}
	}
	return ask(ctx, c, c.runs.Start, request)
}

func (o RunOptions) terms() (*pb.Terms, error) {
	terms := &pb.Terms{}
	if o.BudgetUSD != 0 {
		terms.BudgetUsd = &o.BudgetUSD
	}
	if o.MaxCalls != 0 {
		terms.MaxCalls = &o.MaxCalls
	}
	o.Policy = cmp.Or(o.Policy, os.Getenv("CHIDORI_POLICY"))
	switch o.Policy {
	case "", "supervised", "trusted", "untrusted":
		terms.Profile = o.Policy
	default:
		content, err := os.ReadFile(o.Policy)
		if err != nil {
			return nil, newError(ErrInvalidCall, "cannot read the policy: %v", err)
		}
		terms.Policy = &pb.PolicyFile{Name: validText(filepath.Base(o.Policy)), Content: content}
	}
	return terms, nil
}

// attend runs an attached agent under a lease.
func (c *Client) attend(ctx context.Context, main agent, id, token string) ([]byte, error) {
	if token == "" {
		return c.recordedEnd(ctx, id)
	}
	folder, _ := os.Getwd()
	s := newSession(token, sites(folder))
	select {
	case <-c.drive(ctx, s, main):
	case <-time.After(unwindTime):
	}
	s.mu.Lock()
	lastWord, stopped, hasFinished := s.lastWord, s.stopped, s.finish != nil
	s.mu.Unlock()
	switch {
	case lastWord.GetReason() == pb.Reason_REASON_FINISHED:
		return ending(lastWord.Output, lastWord.Failure)
	case ctx.Err() != nil:
		return nil, context.Cause(ctx)
	case hasFinished && errors.Is(stopped, ErrLeaseLost):
		// The finish may have been committed just before the daemon died, and its answer lost.
		if output, err := c.recordedEnd(ctx, id); !errors.Is(err, ErrLeaseHeld) {
			return output, err
		}
	}
	return nil, stopped
}

// drive returns when the session has closed. The channel is closed once main has returned too.
func (c *Client) drive(ctx context.Context, s *session, main agent) <-chan struct{} {
	linkCtx, hangUp := context.WithCancel(context.WithoutCancel(ctx))
	defer hangUp()
	unlinked, returned, runCtx := make(chan struct{}), make(chan struct{}), s.root.enter(ctx)
	go func() {
		defer close(unlinked)
		c.stayConnected(linkCtx, s)
	}()
	go func() {
		defer close(returned)
		select {
		case <-s.closed:
		case <-s.opened:
			go s.deliver()
			pprof.SetGoroutineLabels(runCtx)
			s.guarded(runCtx, func(ctx context.Context) ([]byte, error) { return main(ctx, s) }, s.finishWith)
		}
	}()
	select {
	case <-s.closed:
	case <-ctx.Done():
		s.release()
		select {
		case <-unlinked:
		case <-time.After(goodbyeTime):
		}
	}
	return returned
}

func (c *Client) recordedEnd(ctx context.Context, id string) ([]byte, error) {
	found, err := ask(ctx, c, c.runs.Get, &pb.GetRequest{RunId: id})
	if err != nil {
		return nil, err
	}
	switch found.Run.Status {
	case pb.Status_STATUS_COMPLETED, pb.Status_STATUS_FAILED:
		return ending(found.Output, found.Run.Failure)
	case pb.Status_STATUS_CANCELLED:
		return nil, newError(ErrRunCancelled, "run %s was cancelled", id)
	}
	return nil, newError(ErrLeaseHeld, "run %s has been taken over", id)
}

func ending(output []byte, failure *pb.Failure) ([]byte, error) {
	if failure != nil {
		return nil, fromFailure(failure, 0)
	}
	return output, nil
}

// ask makes a request that is safe to repeat, and waits a little for a daemon that is restarting.
func ask[Q, A any](ctx context.Context, c *Client, method func(context.Context, Q, ...grpc.CallOption) (*A, error), request Q) (*A, error) {
	for try := 1; ; try++ {
		authorized, token := ctx, c.daemon.currentToken()
		if token != "" {
			authorized = metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+token)
		}
		var trailer metadata.MD
		answer, err := method(authorized, request, grpc.Trailer(&trailer))
		reasons, refusal := trailer.Get("chidori-reason"), status.Convert(err)
		switch {
		case err == nil:
			return answer, nil
		case ctx.Err() != nil:
			return nil, context.Cause(ctx)
		case token == "" && c.daemon.currentToken() != "": // The daemon has started since the token was looked for.
		case len(reasons) > 0:
			of := cmp.Or(kindsByReason[pb.Reason(pb.Reason_value[reasons[0]])], error(kind("chidori.Refused")))
			return nil, newError(of, "%s", refusal.Message())
		case refusal.Code() == codes.ResourceExhausted:
			return nil, newError(ErrInvalidCall, "the request is over the daemon's limit (limits.value_bytes): %s", refusal.Message())
		case refusal.Code() != codes.Unavailable || try == requestTries:
			return nil, newError(ErrUnavailable, "no answer from the daemon at %s (%s); see `chidorictl daemon status`", c.daemon.address, refusal.Message())
		}
		c.daemon.revive(ctx)
		time.Sleep(retryDelay)
	}
}
