// This file finds out what the agent's goroutines are doing. Go has no event loop to ask, so it reads the scheduler's
// metrics and the goroutine profile.

package chidori

import (
	"regexp"
	"runtime"
	"runtime/metrics"
	"runtime/pprof"
	"strconv"
	"strings"
	"sync"
	"time"
)

// scopeLabel is the profiler label that marks a scope's goroutines. A goroutine inherits its creator's labels, and
// nothing else tells which run it belongs to.
const scopeLabel = "chidori"

// Only one goroutine at a time watches the scheduler, since two would each keep waiting for the other.
var (
	watchTurn = make(chan struct{}, 1)
	quietAt   time.Time // when the process was last seen to be blocked; watchTurn guards it
)

// waitUntilBlocked waits until no other goroutine of the process can run, but no longer than limit.
func waitUntilBlocked(limit time.Duration) {
	asked := time.Now()
	select {
	case watchTurn <- struct{}{}:
		defer func() { <-watchTurn }()
	case <-time.After(limit):
		return
	}
	samples := []metrics.Sample{
		{Name: "/sched/goroutines/running:goroutines"},
		{Name: "/sched/goroutines/runnable:goroutines"},
	}
	for attempts := 0; !quietAt.After(asked) && time.Since(asked) < limit; attempts++ {
		switch now := time.Now(); {
		case isQuiet(samples):
			quietAt = now
			return
		case attempts < 20:
			runtime.Gosched()
		default:
			time.Sleep(100 * time.Microsecond)
		}
	}
}

// isQuiet reports whether only the caller can run. The counts are approximate, so it takes three samples in a row.
func isQuiet(samples []metrics.Sample) bool {
	for range 3 {
		if metrics.Read(samples); samples[0].Value.Uint64()+samples[1].Value.Uint64() > 1 {
			return false
		}
	}
	return true
}

// goroutineCounts caches the last goroutine profile, by label, for all the runs of the process.
var goroutineCounts struct {
	sync.Mutex
	takenAt time.Time
	counts  map[string]int
}

var labelledStack = regexp.MustCompile(`(?m)^(\d+) @.*\n# labels: .*"` + scopeLabel + `":"([\d.]+)".*\n((?:#.*\n)*)`)

// countGoroutines counts the goroutines that have one of labels, from a profile no older than maxAge. It leaves out
// those that wait in a sync.WaitGroup. One that waits on a channel is counted, since a timer could wake it.
func countGoroutines(labels []string, maxAge time.Duration) (count int) {
	asked := time.Now()
	goroutineCounts.Lock()
	defer goroutineCounts.Unlock()
	if asked.Sub(goroutineCounts.takenAt) > maxAge {
		goroutineCounts.takenAt, goroutineCounts.counts = time.Now(), map[string]int{}
		var profile strings.Builder
		_ = pprof.Lookup("goroutine").WriteTo(&profile, 1) // Writing to a Builder cannot fail.
		for _, stack := range labelledStack.FindAllStringSubmatch(profile.String(), -1) {
			if !strings.Contains(stack[3], "\tsync.(*WaitGroup).Wait+") {
				alike, _ := strconv.Atoi(stack[1])
				goroutineCounts.counts[stack[2]] += alike
			}
		}
	}
	for _, label := range labels {
		count += goroutineCounts.counts[label]
	}
	return count
}
