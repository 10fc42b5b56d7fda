// This file has Branch, which tries several strategies from one point of a run.

package chidori

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
)

// A Variant is one strategy for [Branch] to try.
type Variant struct {
	Label  string `json:"label"`  // by default branch-0, branch-1 and so on
	Source string `json:"source"` // an agent's file in any language, relative to the working folder
	Input  any    `json:"input"`  // the agent's input; by default {}
}

// A BranchOutcome says how a [Variant] ended. T is the type of its output.
type BranchOutcome[T any] struct {
	Label         string `json:"label"`
	BranchID      string `json:"branch_id"`               // the id of the branch's own run
	Status        string `json:"status"`                  // "completed", "paused" or "failed"
	Output        T      `json:"output"`                  // set if it completed
	PendingPrompt string `json:"pending_prompt,omitzero"` // the question that a paused branch is asking
	Error         string `json:"error,omitzero"`          // set if it failed
}

// Branch runs each variant in a process of its own, with a copy of the workspace as it is now. It returns their
// outcomes in the order of the variants; a variant's failure is in its outcome, and is not an error of the call. At
// most concurrency variants run at a time, and 0 means 1.
func Branch[T any](ctx context.Context, concurrency int, variants ...Variant) ([]BranchOutcome[T], error) {
	// Every SDK fills in the same defaults, so that a run recorded with one replays with another.
	variants = slices.Clone(variants)
	for i := range variants {
		v := &variants[i]
		v.Label, v.Source = cmp.Or(v.Label, fmt.Sprintf("branch-%d", i)), portable(v.Source)
		if v.Input == nil {
			v.Input = object{}
		}
	}
	return Call[[]BranchOutcome[T]](ctx, "branch", object{"variants": variants, "concurrency": cmp.Or(concurrency, 1)})
}

// Adopt replaces the run's files with those of one of its branches.
func Adopt[T any](ctx context.Context, outcome BranchOutcome[T]) error {
	_, err := Call[any](ctx, "workspace.adopt", object{"branch": outcome.BranchID})
	return err
}

// portable makes a path relative to the working folder, so that the recorded call is the same in another checkout.
func portable(path string) string {
	folder, _ := os.Getwd()
	if relative, err := filepath.Rel(folder, path); err == nil && filepath.IsAbs(path) {
		return relative
	}
	return path
}
