package chidori

import "context"

// UpdateMemory replaces a value of the memory that all runs share with fn(value), atomically, and returns the new
// value. fn gets the zero value if the key is missing. An empty namespace is the default one.
//
// If another run changes the value meanwhile, fn is called again with the newer one. Replay calls it again too, so it
// must have no side effect, and must give the same result for the same value. If fn fails, nothing is written.
func UpdateMemory[T any](ctx context.Context, namespace, key string, fn func(T) (T, error)) (T, error) {
	var zero T
	args := func(more object) object {
		more["key"] = key
		if namespace != "" {
			more["namespace"] = namespace
		}
		return more
	}
	for {
		old, err := Call[struct {
			Value   T      `json:"value"`
			Version string `json:"version"`
		}](ctx, "memory.get_versioned", args(object{}))
		if err != nil {
			return zero, err
		}
		value, err := fn(old.Value)
		if err != nil {
			return zero, err
		}
		isSet, err := Call[bool](ctx, "memory.compare_and_set", args(object{"version": old.Version, "value": value}))
		if err != nil {
			return zero, err
		}
		if isSet {
			return value, nil
		}
	}
}
