package chidori

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
)

// A Variant is one strategy of a [Branch].
type Variant struct {
	Label  string `json:"label"`  // by default branch-0, branch-1 and so on
	Source string `json:"source"` // an agent's file in any language, from the working folder
	Input  any    `json:"input"`  // by default {}
}

// A BranchOutcome is how a [Variant] ended.
type BranchOutcome[T any] struct {
	Label         string `json:"label"`
	BranchID      string `json:"branch_id"`
	Status        string `json:"status"` // "completed", "paused" or "failed"
	Output        T      `json:"output"`
	PendingPrompt string `json:"pending_prompt,omitzero"`
	Error         string `json:"error,omitzero"`
}

// Branch runs each variant in a process of its own, concurrency at a time, from the workspace as it is now. The
// outcomes are in the order of the variants.
func Branch[T any](ctx context.Context, concurrency int, variants ...Variant) ([]BranchOutcome[T], error) {
	// With the defaults spelt out, as every SDK does, so that a run replays under any of them.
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

// portable is from the working folder, so that the recorded call is the same in another checkout.
func portable(path string) string {
	folder, _ := os.Getwd()
	if relative, err := filepath.Rel(folder, path); err == nil && filepath.IsAbs(path) {
		return relative
	}
	return path
}
