package chidori

import (
	"context"
	"time"
)

// A Question is for a person. Only Prompt is required.
type Question struct {
	Prompt  string        `json:"prompt"`
	Choices []string      `json:"choices,omitzero"`
	Default *string       `json:"default,omitzero"`
	Details any           `json:"details,omitzero"`
	Timeout time.Duration `json:"-"` // after it the answer is Default, or ErrTimeout if there is none
}

// Input asks a person, and waits for the answer.
func Input(ctx context.Context, question Question) (string, error) {
	return Call[string](ctx, "input", struct {
		Question
		Timeout float64 `json:"timeout,omitzero"`
	}{question, question.Timeout.Seconds()})
}

// A Signal is a message from the run's mailbox.
type Signal[T any] struct {
	Name    string `json:"name"`
	Payload T      `json:"payload"`
	Sender  string `json:"sender"`
}

// WaitSignal takes the oldest signal that has one of these names. If timeout is not 0 and passes, it returns nil.
func WaitSignal[T any](ctx context.Context, timeout time.Duration, names ...string) (*Signal[T], error) {
	args := object{"names": names}
	if timeout != 0 {
		args["timeout"] = timeout.Seconds()
	}
	return Call[*Signal[T]](ctx, "wait_signal", args)
}

// PollSignal is as [WaitSignal], but returns nil at once if there is none.
func PollSignal[T any](ctx context.Context, names ...string) (*Signal[T], error) {
	return Call[*Signal[T]](ctx, "poll_signal", object{"names": names})
}
