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

var defaultLimits = &pb.Limits{ValueBytes: 1 << 30, Nesting: 250} // where the daemon has not told its own

type object = map[string]any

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

// issue makes a call, once each of the changes has been applied to it. A note gives no call to wait for.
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

func perform[T any](ctx context.Context, name, function string, args any, changes ...func(*call)) (T, error) {
	var result []byte
	c, err := issue(ctx, function, args, changes...)
	if err == nil {
		result, err = c.wait()
	}
	return decoded[T](result, err, name+": result")
}

// Call makes any of the daemon's calls, such as "memory.get" or "actors.spawn". docs/protocol.md lists the args
// and the result of each.
func Call[T any](ctx context.Context, function string, args any) (T, error) {
	if function == "step" || function == "tool" {
		return decoded[T](nil, newError(ErrInvalidCall, "a %s has a body; use Step or Tool", function), "")
	}
	if args == nil {
		args = object{}
	}
	return perform[T](ctx, function, function, args)
}

// WithKey gives a key to the calls made with the returned context. Goroutines that make identical calls need one
// each, or they may swap results on replay.
func WithKey(ctx context.Context, key string) context.Context {
	return context.WithValue(ctx, callKey{}, key)
}

// Step runs fn once and records its result. It must be safe to repeat, since a crash repeats it. The name and
// args are compared on replay, so list in args whatever fn's result depends on.
func Step[T any](ctx context.Context, name string, fn func(context.Context) (T, error), args ...any) (T, error) {
	return perform[T](ctx, name, "step", struct {
		Name string `json:"name"`
		Args []any  `json:"args"`
	}{name, args}, withBody(name, fn, args...))
}

// withBody has fn give the call's result. It must leave args as they are, since replay would lose a change.
func withBody[T any](name string, fn func(context.Context) (T, error), args ...any) func(*call) {
	return func(c *call) {
		limits, isTool := c.scope.session.info.Limits, c.message.Function == "tool"
		var allowed []byte // Policy, and perhaps a person, allow a tool's arguments as they are now.
		if isTool {
			allowed, _ = encode(args, name, limits)
		}
		c.body = func(ctx context.Context) ([]byte, error) {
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

// Sleep is a timer that keeps its time across crashes. A long one holds no process.
func Sleep(ctx context.Context, duration time.Duration) error {
	_, err := Call[any](ctx, "sleep", object{"seconds": duration.Seconds()})
	return err
}

// WithTimeout is as [context.WithTimeout], but recorded: on replay it passes at the same point, or not at all.
// Calls then fail with [ErrTimeout], which is also the context's [context.Cause].
func WithTimeout(ctx context.Context, duration time.Duration) (context.Context, context.CancelFunc) {
	inner, cancel := context.WithCancelCause(ctx)
	timer, err := issue(ctx, "timeout", object{"seconds": duration.Seconds()}, func(c *call) { c.onEnd = cancel })
	if err != nil {
		cancel(err)
		return inner, func() {}
	}
	return inner, func() { timer.abandon(context.Canceled) }
}

// Now is the time in UTC, recorded.
func Now(ctx context.Context) (time.Time, error) { return Call[time.Time](ctx, "now", nil) }

// Log notes a message in the journal, with data if that is not nil. Adding or removing one never breaks replay.
func Log(ctx context.Context, message string, data any) error {
	args := object{"message": message}
	if data != nil {
		args["data"] = data
	}
	_, err := Call[any](ctx, "log", args)
	return err
}

// RunID is the id of the context's run, or "" if it has none.
func RunID(ctx context.Context) string {
	if sc, err := scopeOf(ctx); err == nil {
		return sc.session.info.RunId
	}
	return ""
}

// IdempotencyKey is the same on every attempt of a tool's call, and for no other call. Outside a tool it is "".
func IdempotencyKey(ctx context.Context) string {
	if sc, err := scopeOf(ctx); err == nil {
		return sc.idempotencyKey
	}
	return ""
}

// Random is a generator that repeats on replay. Each step and tool has one of its own. It is not for use by
// several goroutines, and it panics if ctx belongs to no run.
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

// seedFor does not depend on the order in which goroutines make different calls.
func (sc *scope) seedFor(message *pb.Call) string {
	name := fmt.Sprintf("%s/%x", message.Key, sha256.Sum256(message.Args))
	sc.bodies[name]++
	return fmt.Sprintf("%s/%s/%d", sc.seed, name, sc.bodies[name])
}
