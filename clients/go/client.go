// This file has the Client, which starts runs and executes agents in the user's own process.

package chidori

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"runtime/pprof"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	pb "chidori.invalid/chidori/chidoriv1"
)

const (
	requestTries  = 40              // for an address that has never answered, and so may be wrong
	outageTries   = 600             // for a failover; they take half a minute
	returnTimeout = 5 * time.Second // for main to return, once its run has stopped
)

// A Client is a connection to the daemon, over which [Run] and [Replay] execute agents in this process. It is safe for
// concurrent use, carries any number of runs, and reconnects after a restart of the daemon or a failover.
type Client struct {
	daemon   *daemon
	conn     connection
	runs     pb.RunsClient
	hostCall pb.HostCallClient

	hasAnswered, isClosed atomic.Bool

	linking sync.Mutex
	link    *link // the newest, which may have ended
}

// ClientOptions say which daemon to connect to. The zero value is usually right. Address may list several daemons that
// share a store, separated by commas, and the client then follows the active one.
type ClientOptions struct {
	Address string // by default CHIDORI_ADDR, and else the per-user daemon, which is started if need be
	Token   string // by default CHIDORI_TOKEN, and else the per-user daemon's own
}

// Connect returns a client of the daemon, after starting the per-user daemon if need be. Its errors match
// [ErrUnavailable].
func Connect(ctx context.Context, options ClientOptions) (*Client, error) {
	d, err := findDaemon(ctx, options.Address, options.Token)
	if err != nil {
		return nil, err
	}
	conn, err := d.connect()
	if err != nil {
		return nil, err
	}
	return &Client{daemon: d, conn: conn, runs: pb.NewRunsClient(conn), hostCall: pb.NewHostCallClient(conn)}, nil
}

// Close closes the connection. End the client's runs first, by cancelling their contexts.
func (c *Client) Close() error {
	c.isClosed.Store(true)
	return c.conn.Close()
}

// RunOptions configure a run that [Run] starts. Every field is optional.
type RunOptions struct {
	ID          string  // random by default; using an id again resumes that run
	Model       string  // for prompts that name none; by default CHIDORI_MODEL
	Policy      string  // "trusted", "supervised", "untrusted" or a policy file's path; by default CHIDORI_POLICY, or else "trusted"
	BudgetUSD   float64 // the run pauses when it has spent this many US dollars; 0 sets no budget
	MaxCalls    uint64  // the run pauses when it has made this many calls; 0 sets no limit of its own
	Lax         bool    // on replay, a call whose args differ gets its recorded result, with a warning
	RetryFailed bool    // reopen a failed run, and make the call that failed again
}

// Run executes main to its end in this process, and returns its recorded output or error.
//
// Given the ID of an unfinished run, it resumes that run. Given that of a finished run, it returns the recorded outcome
// and runs nothing. If ctx ends first, the run is left interrupted, and can be resumed by its ID. The error matches
// [ErrConflict] if the ID belongs to a run with other input, and [ErrLeaseHeld] if another process is executing the
// run.
func Run[I, O any](ctx context.Context, client *Client, main func(context.Context, I) (O, error), input I, options RunOptions) (O, error) {
	started, err := client.start(ctx, nameOf(main), input, options)
	if err != nil {
		return decoded[O](nil, err, "")
	}
	output, err := client.execute(ctx, agentOf(main), started.Run.Id, started.Token)
	return decoded[O](output, err, "the output")
}

// Replay runs main against the journal of the finished run id. No call is live, and nothing is written. Unless main
// makes the recorded calls and ends in the same way, the error matches [ErrDiverged].
func Replay[I, O any](ctx context.Context, client *Client, main func(context.Context, I) (O, error), id string) (O, error) {
	lease, err := send(ctx, client, client.runs.Acquire, &pb.AcquireRequest{RunId: id, Replay: true, Lax: laxByDefault()})
	if err != nil {
		return decoded[O](nil, err, "")
	}
	output, err := client.execute(ctx, agentOf(main), id, lease.Token)
	return decoded[O](output, err, "the output")
}

// Signal puts a signal into the mailbox of the run id, where [WaitSignal] or [PollSignal] takes it.
func (c *Client) Signal(ctx context.Context, id, name string, payload any) error {
	data, err := encode(payload, "payload", defaultLimits)
	if err == nil {
		// The key makes the signal count once, even if a restart of the daemon has it sent again.
		_, err = send(ctx, c, c.runs.Signal, &pb.SignalRequest{RunId: id, Name: name, Payload: data, Key: rand.Text()})
	}
	return err
}

// An agent is a user's main function, with its input decoded and its output encoded.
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
	terms, err := options.policy()
	if err != nil {
		return nil, err
	}
	host, _ := os.Hostname()
	folder, _ := os.Getwd()
	secret := make([]byte, 24)
	rand.Read(secret)
	request := &pb.StartRequest{
		Id:    cmp.Or(options.ID, strings.ToLower(rand.Text()[:12])), // chosen here, so that a retry starts no second run
		Agent: name, Input: data, Terms: terms, Model: cmp.Or(options.Model, os.Getenv("CHIDORI_MODEL")),
		Attach: &pb.Owner{Host: host, Pid: uint32(os.Getpid()), WorkingFolder: folder},
		Lax:    options.Lax || laxByDefault(), RetryFailed: options.RetryFailed,
		LeaseSecret: hex.EncodeToString(secret), // With this, a retry gets the same lease.
	}
	for _, variable := range os.Environ() {
		name, value, _ := strings.Cut(variable, "=")
		if value != "" && (strings.HasSuffix(name, "_API_KEY") || strings.HasSuffix(name, "_BASE_URL")) {
			request.CallerVariables = append(request.CallerVariables, name)
		}
	}
	return send(ctx, c, c.runs.Start, request)
}

func (o RunOptions) policy() (*pb.Terms, error) {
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

// execute runs an attached agent under the lease token. An empty token means that the run has finished already.
func (c *Client) execute(ctx context.Context, main agent, id, token string) ([]byte, error) {
	if token == "" {
		return c.recordedOutcome(ctx, id)
	}
	folder, _ := os.Getwd()
	var closeMessage *pb.Closed
	var stopped error
	var hasFinished bool
	for ; token != ""; token = closeMessage.GetNextToken() { // Each ContinueWith brings the token of a further lease.
		s := newSession(token, sites(folder))
		s.isAttached = true
		select {
		case <-c.drive(ctx, s, main):
		case <-time.After(returnTimeout):
		}
		s.mu.Lock()
		closeMessage, stopped, hasFinished = s.closeMessage, s.stopped, s.finish != nil
		s.mu.Unlock()
	}
	switch {
	case closeMessage.GetReason() == pb.Reason_REASON_FINISHED:
		return outputOrError(closeMessage.Output, closeMessage.Failure)
	case ctx.Err() != nil:
		return nil, context.Cause(ctx)
	case hasFinished && errors.Is(stopped, ErrLeaseLost):
		// The daemon may have committed the finish just before it died, so that only its answer was lost.
		if output, err := c.recordedOutcome(ctx, id); !errors.Is(err, ErrLeaseHeld) {
			return output, err
		}
	}
	return nil, stopped
}

// drive connects a session and runs main in it. It returns when the session has closed or ctx has ended. The channel
// that it returns is closed once main has returned too.
func (c *Client) drive(ctx context.Context, s *session, main agent) <-chan struct{} {
	returned, runCtx := make(chan struct{}), s.root.enter(ctx)
	c.connect(s)
	defer s.link.drop(s)
	go func() {
		defer close(returned)
		select {
		case <-s.closed:
		case <-s.opened:
			go s.deliver()
			pprof.SetGoroutineLabels(runCtx)
			s.runRecovering(runCtx, func(ctx context.Context) ([]byte, error) { return main(ctx, s) }, s.finishWith)
		}
	}()
	select {
	case <-s.closed:
	case <-ctx.Done():
		s.release()
		select {
		case <-s.dropped:
		case <-time.After(releaseTimeout):
		}
	}
	return returned
}

func (c *Client) recordedOutcome(ctx context.Context, id string) ([]byte, error) {
	found, err := send(ctx, c, c.runs.Get, &pb.GetRequest{RunId: id})
	if err != nil {
		return nil, err
	}
	switch found.Run.Status {
	case pb.Status_STATUS_COMPLETED, pb.Status_STATUS_FAILED:
		return outputOrError(found.Output, found.Run.Failure)
	case pb.Status_STATUS_CANCELLED:
		return nil, newError(ErrRunCancelled, "run %s was cancelled", id)
	}
	return nil, newError(ErrLeaseHeld, "run %s has been taken over", id)
}

func outputOrError(output []byte, failure *pb.Failure) ([]byte, error) {
	if failure != nil {
		return nil, fromFailure(failure, 0)
	}
	return output, nil
}

// mayRetry reports whether a request that has failed so many times, last with this code, should be sent again.
func (c *Client) mayRetry(code codes.Code, tries int) bool {
	limit := requestTries
	if c.daemon.isNamed && (c.hasAnswered.Load() || strings.Contains(c.daemon.address, ",")) {
		limit = outageTries
	}
	return (code == codes.Unavailable || code == codes.Canceled) && !c.isClosed.Load() && tries < limit
}

// greet checks, once, that the daemon is not too old for this SDK.
func (c *Client) greet(ctx context.Context) (err error) {
	if !c.hasAnswered.Load() {
		_, err = sendRetrying(ctx, c, c.hostCall.Hello, &pb.HelloRequest{Release: sdkVersion})
	}
	return err
}

// send makes a request, and retries it through a restart of the daemon or a failover. It must be safe to repeat.
func send[Q, A any](ctx context.Context, c *Client, method func(context.Context, Q, ...grpc.CallOption) (*A, error), request Q) (*A, error) {
	if err := c.greet(ctx); err != nil {
		return nil, err
	}
	return sendRetrying(ctx, c, method, request)
}

func sendRetrying[Q, A any](ctx context.Context, c *Client, method func(context.Context, Q, ...grpc.CallOption) (*A, error), request Q) (*A, error) {
	for try := 1; ; try++ {
		authorized, token := ctx, c.daemon.currentToken()
		if token != "" {
			authorized = metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+token)
		}
		var trailer metadata.MD
		answer, err := method(authorized, request, grpc.Trailer(&trailer))
		reasons, failure := trailer.Get("chidori-reason"), status.Convert(err)
		switch {
		case err == nil:
			c.hasAnswered.Store(true)
			return answer, nil
		case ctx.Err() != nil:
			return nil, context.Cause(ctx)
		case token == "" && c.daemon.currentToken() != "": // The daemon has started since the token was looked for.
		case len(reasons) > 0:
			of := cmp.Or(kindsByReason[pb.Reason(pb.Reason_value[reasons[0]])], errRefused)
			return nil, newError(of, "%s", failure.Message())
		case failure.Code() == codes.Unimplemented: // A daemon of release 0.1.0 answers the greeting so.
			return nil, newError(errRefused, "the daemon at %s is too old for this client, of release %s; upgrade chidorid, then restart it: chidorictl daemon restart", c.daemon.address, sdkVersion)
		case failure.Code() == codes.ResourceExhausted:
			return nil, newError(ErrInvalidCall, "the request is over the daemon's limit (limits.value_bytes): %s", failure.Message())
		case !c.mayRetry(failure.Code(), try):
			return nil, newError(ErrUnavailable, "no answer from the daemon at %s (%s); see `chidorictl daemon status`", c.daemon.address, failure.Message())
		}
		c.daemon.restartIfCrashed(ctx)
		time.Sleep(retryDelay)
	}
}
