// This file has Patched, with which changed code replays older runs.

package chidori

import "context"

// Patched reports whether to take the new path of a change that would not replay older runs.
//
// It is false while a journal is replayed that was made without this call. Otherwise it is true, and is recorded. Each
// call is decided by itself, so a loop takes the old path for its recorded turns and the new one from then on.
// Goroutines that ask about the same name need [WithKey].
func Patched(ctx context.Context, name string) (bool, error) {
	sc, err := scopeOf(ctx)
	if err != nil {
		return false, err
	}
	key, _ := ctx.Value(callKey{}).(string)
	return Call[bool](ctx, "patched", object{"name": name, "occurrence": sc.countPatch(name, key)})
}

// countPatch counts a call of Patched, and returns how many there have been with this name and key.
func (sc *scope) countPatch(name, key string) int {
	sc.session.mu.Lock()
	defer sc.session.mu.Unlock()
	if sc.patchCounts == nil {
		sc.patchCounts = map[[2]string]int{}
	}
	sc.patchCounts[[2]string{name, key}]++
	return sc.patchCounts[[2]string{name, key}]
}
