// This file has the way in which every call is made, and the simple calls: steps, timers, the clock and notes.

package chidori

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"math/rand/v2"
	"time"

	pb "chidori.invalid/chidori/chidoriv1"
	"chidori.invalid/chidori/internal/values"
)

// defaultLimits apply outside a session, where the daemon has not sent its own.
var defaultLimits = &pb.Limits{ValueBytes: 1 << 30, Nesting: 250}

type object = map[string]any

// encode converts a value to the journal's JSON. name starts the path in its error.
func encode(value any, name string, limits *pb.Limits) ([]byte, error) {
	return encodeBy(values.Encode, value, name, limits)
}

func encodeBy(encoder func(any, string, int) ([]byte, error), value any, name string, limits *pb.Limits) ([]byte, error) {
	data, err := encoder(value, name, int(limits.Nesting))
	if err != nil {
		return nil, newError(ErrInvalidValue, "%v", err)
	}
	if len(data) > int(limits.ValueBytes) {
		return nil, newError(ErrInvalidValue, "%s is %d bytes, over the limit of %d (limits.value_bytes); keep it in a file and pass the path", name, len(data), limits.ValueBytes)
	}
	return data, nil
}

// decoded returns err if there is one, and else data decoded as T. It takes the results of another function as they
// are.
func decoded[T any](data []byte, err error, name string) (T, error) {
	var value, zero T
	if err != nil {
		return zero, err
	}
	if err := values.Decode(data, &value, name); err != nil {
		return zero, newError(ErrInvalidValue, "%v", err)
	}
	return value, nil
}

func scopeOf(ctx context.Context) (*scope, error) {
	if sc, ok := ctx.Value(scopeKey{}).(*scope); ok {
		return sc, nil
	}
	return nil, newError(ErrInvalidCall, "no run is active here: use the context that Main or Run gave the agent")
}

// issue makes a call without waiting for it, after applying each of changes. A note has ended when it is returned.
func issue(ctx context.Context, function string, args any, changes ...func(*call)) (*call, error) {
	sc, err := scopeOf(ctx)
	if err != nil {
		return nil, err
	}
	s := sc.session
	data, err := encode(args, function, s.info.Limits)
	if err != nil {
		return nil, err
	}
	key, _ := ctx.Value(callKey{}).(string)
	c := &call{ctx: ctx, scope: sc, message: &pb.Call{Function: validText(function), Args: data, Key: validText(key), Site: s.sites.here()}}
	for _, change := range changes {
		change(c)
	}
	if function == "log" || function == "mark" {
		c.ended = true
		s.note(sc, c.message)
		return c, nil
	}
	return c, s.issue(c)
}

// perform makes a call, waits for its outcome, and decodes the result.
func perform[T any](ctx context.Context, name, function string, args any, changes ...func(*call)) (T, error) {
	var result []byte
	c, err := issue(ctx, function, args, changes...)
	if err == nil {
		result, err = c.wait()
	}
	return decoded[T](result, err, name+": result")
}

// Call makes any of the daemon's calls by name, such as "memory.get" or "actors.spawn", and decodes its result as T.
// docs/protocol.md lists the args and the result of each. For steps and tools, use [Step] and [Tool].
func Call[T any](ctx context.Context, function string, args any) (T, error) {
	if function == "step" || function == "tool" {
		return decoded[T](nil, newError(ErrInvalidCall, "a %s needs a function to run; use Step or Tool", function), "")
	}
	if args == nil {
		args = object{}
	}
	return perform[T](ctx, function, function, args)
}

// ContinueWith starts the agent again with input and a fresh journal, on the newest code. The run keeps its id, its
// unread signals, its labels, its files and its budget.
//
// It always returns an error, which the agent must return. That matches [ErrStopped] once the run has continued, and
// [ErrInvalidCall] if another call is still open, or ctx is that of a step, a tool or a branch.
func ContinueWith(ctx context.Context, input any) error {
	sc, err := scopeOf(ctx)
	if err != nil {
		return err
	}
	// The daemon cannot tell whether the agent has seen the outcome of another call, such as a signal that it took.
	if function := sc.session.awaitedFunction(); function != "" && sc.number == 0 {
		return newError(ErrInvalidCall, "a call of %s is still open; wait for it or cancel it before ContinueWith", function)
	}
	if input == nil {
		input = object{}
	}
	_, err = Call[any](ctx, "continue_with", object{"input": input})
	return err
}

// WithKey returns a context whose calls carry key, which tells otherwise identical calls apart on replay. Give one to
// each of several goroutines that make identical calls, or they may get each other's results.
func WithKey(ctx context.Context, key string) context.Context {
	return context.WithValue(ctx, callKey{}, key)
}

// Step runs fn once and records its result or error. Replay returns that without running fn.
//
// fn must be safe to repeat, because it runs again if a crash interrupts it. For a side effect, use a [Tool]. Replay
// compares name and args with the recorded ones, so list in args whatever the result depends on. They are not passed to
// fn, which must not change them.
func Step[T any](ctx context.Context, name string, fn func(context.Context) (T, error), args ...any) (T, error) {
	return step(ctx, name, nil, fn, args)
}

func step[T any](ctx context.Context, name string, retry *Retry, fn func(context.Context) (T, error), args []any) (T, error) {
	return perform[T](ctx, name, "step", struct {
		Name string `json:"name"`
		Args []any  `json:"args"`
	}{name, args}, withFunction(name, fn, args...), withRetry(retry))
}

// withFunction makes fn the function of a step or tool. The call fails if fn changes args, since replay skips fn and
// would lose the change.
func withFunction[T any](name string, fn func(context.Context) (T, error), args ...any) func(*call) {
	return func(c *call) {
		limits, isTool := c.scope.session.info.Limits, c.message.Function == "tool"
		var allowed []byte // The policy, and perhaps a person, allow a tool's arguments as they are at the call.
		if isTool {
			allowed, _ = encode(args, name, limits)
		}
		c.fn = func(ctx context.Context) ([]byte, error) {
			before, _ := encode(args, name, limits)
			if isTool && !bytes.Equal(allowed, before) {
				return nil, newError(ErrInvalidValue, "%s did not run, since its arguments changed after it was called; pass a copy", name)
			}
			result, err := fn(ctx)
			if after, _ := encode(args, name, limits); !bytes.Equal(before, after) {
				return nil, newError(ErrInvalidValue, "%s changed its arguments, and replay would lose the change; have it change a copy and return that, and make the change outside. If other code changed them meanwhile, pass a copy", name)
			}
			if err != nil {
				return nil, err
			}
			return encodeBy(values.EncodeResult, &result, name+": result", limits)
		}
	}
}

// Sleep waits for duration. The timer keeps its deadline across crashes, and a long wait holds no process.
func Sleep(ctx context.Context, duration time.Duration) error {
	_, err := Call[any](ctx, "sleep", object{"seconds": duration.Seconds()})
	return err
}

// WithTimeout is like [context.WithTimeout], but its deadline is recorded: on replay it passes at the same point, or
// not at all. Once it has passed, calls fail with [ErrTimeout], which the context's [context.Cause] also matches. Call
// the returned function as soon as the work is done.
func WithTimeout(ctx context.Context, duration time.Duration) (context.Context, context.CancelFunc) {
	inner, cancel := context.WithCancelCause(ctx)
	timer, err := issue(ctx, "timeout", object{"seconds": duration.Seconds()}, func(c *call) { c.onEnd = cancel })
	if err != nil {
		cancel(err)
		return inner, func() {}
	}
	return inner, func() { timer.abandon(context.Canceled) }
}

// Now returns the current time in UTC. Replay returns the recorded time.
func Now(ctx context.Context) (time.Time, error) { return Call[time.Time](ctx, "now", nil) }

// Log writes a message to the journal, with data unless that is nil. Adding or removing a Log never breaks replay.
func Log(ctx context.Context, message string, data any) error {
	args := object{"message": message}
	if data != nil {
		args["data"] = data
	}
	_, err := Call[any](ctx, "log", args)
	return err
}

// Label sets labels of the run, which children and forks that start later inherit. An empty value removes a label.
func Label(ctx context.Context, labels map[string]string) error {
	changes := object{}
	for key, value := range labels {
		changes[key] = value
		if value == "" {
			changes[key] = nil
		}
	}
	_, err := Call[any](ctx, "label", object{"labels": changes})
	return err
}

// RunID returns the id of the run that ctx belongs to, or "" if there is none.
func RunID(ctx context.Context) string {
	if sc, err := scopeOf(ctx); err == nil {
		return sc.session.info.RunId
	}
	return ""
}

// IdempotencyKey returns a key that is the same on every attempt of the current tool call, and differs for every other
// call. Send it to the service that the tool calls, so that a repeat has no second effect. Outside a tool it returns
// "".
func IdempotencyKey(ctx context.Context) string {
	if sc, err := scopeOf(ctx); err == nil {
		return sc.idempotencyKey
	}
	return ""
}

// Random returns a generator whose numbers repeat on replay. Each step and tool has its own. The generator is not safe
// for use by several goroutines. Random panics if ctx belongs to no run.
func Random(ctx context.Context) *rand.Rand {
	sc, err := scopeOf(ctx)
	if err != nil {
		panic(err)
	}
	sc.session.mu.Lock()
	defer sc.session.mu.Unlock()
	if sc.random == nil {
		sc.random = rand.New(rand.NewChaCha8(sha256.Sum256([]byte(sc.seed))))
	}
	return sc.random
}

// seedFor returns the random seed of a step or tool. It comes from the call's key and args, so that it does not depend
// on the order in which goroutines make different calls.
func (sc *scope) seedFor(message *pb.Call) string {
	name := fmt.Sprintf("%s/%x", message.Key, sha256.Sum256(message.Args))
	sc.innerCounts[name]++
	return fmt.Sprintf("%s/%s/%d", sc.seed, name, sc.innerCounts[name])
}
