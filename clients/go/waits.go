// This file has the calls that wait for something outside the run: a person's answer, a signal, or another run.

package chidori

import (
	"context"
	"time"
)

// A Question is what [Input] asks a person. Only Prompt is required.
type Question struct {
	Prompt  string        `json:"prompt"`           // the text of the question
	Choices []string      `json:"choices,omitzero"` // the allowed answers; by default any text
	Default *string       `json:"default,omitzero"` // the answer to use if Timeout passes
	Details any           `json:"details,omitzero"` // any value to show with the question
	Timeout time.Duration `json:"-"`                // how long to wait; 0 waits for ever
}

// Input asks a person, and returns the answer that they give with "chidorictl answer". The wait survives crashes. If
// the question's Timeout passes and it has no Default, the error matches [ErrTimeout].
func Input(ctx context.Context, question Question) (string, error) {
	return Call[string](ctx, "input", struct {
		Question
		Timeout float64 `json:"timeout,omitzero"`
	}{question, question.Timeout.Seconds()})
}

// A Signal is a named message from the run's mailbox, with a payload of type T.
type Signal[T any] struct {
	Name    string `json:"name"`
	Payload T      `json:"payload"`
	Sender  string `json:"sender"`
	ReplyTo string `json:"reply_to,omitzero"` // the id of the sender's ask; empty if the sender expects no reply
}

// Reply gives the signal's sender a value. It returns false if the sender expects no reply, or has had one already.
func (s Signal[T]) Reply(ctx context.Context, value any) (bool, error) {
	return ReplyTo(ctx, s.ReplyTo, value)
}

// ReplyTo replies to the signal whose ReplyTo field is to. Use it where only that id is left of the signal.
func ReplyTo(ctx context.Context, to string, value any) (bool, error) {
	args := object{}
	if to != "" {
		args["to"] = to
	}
	if value != nil {
		args["value"] = value
	}
	return Call[bool](ctx, "reply", args)
}

// WaitSignal takes the oldest signal that has one of names from the run's mailbox, waiting for one if need be. It
// returns nil if timeout passes first. A timeout of 0 waits for ever.
func WaitSignal[T any](ctx context.Context, timeout time.Duration, names ...string) (*Signal[T], error) {
	args := object{"names": names}
	if timeout != 0 {
		args["timeout"] = timeout.Seconds()
	}
	return Call[*Signal[T]](ctx, "wait_signal", args)
}

// PollSignal is like [WaitSignal], but returns nil at once if the mailbox has no such signal.
func PollSignal[T any](ctx context.Context, names ...string) (*Signal[T], error) {
	return Call[*Signal[T]](ctx, "poll_signal", object{"names": names})
}

// A RunOutcome is how a run ended, with an output of type T.
type RunOutcome[T any] struct {
	ID     string `json:"id"`
	Status string `json:"status"`         // "completed", "failed" or "cancelled"
	Output T      `json:"output"`         // set if it completed
	Error  string `json:"error,omitzero"` // set if it failed
}

// WaitRun waits until the run id has finished, and returns how it ended. That run's failure is in the outcome. The
// error matches [ErrNotFound] if there is no such run, and [ErrTimeout] if timeout passes first. A timeout of 0 waits
// for ever.
func WaitRun[T any](ctx context.Context, id string, timeout time.Duration) (RunOutcome[T], error) {
	args := object{"id": id}
	if timeout != 0 {
		args["timeout"] = timeout.Seconds()
	}
	return Call[RunOutcome[T]](ctx, "wait_run", args)
}
