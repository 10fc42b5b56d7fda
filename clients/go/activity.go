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

// waitUntilBlocked waits until no other goroutine of the process can run, but no longer than limit.
func waitUntilBlocked(limit time.Duration) {
	samples := []metrics.Sample{
		{Name: "/sched/goroutines/running:goroutines"},
		{Name: "/sched/goroutines/runnable:goroutines"},
	}
	deadline := time.Now().Add(limit)
	// The counts are approximate, so it takes three quiet samples in a row.
	for attempts, quietSamples := 0, 0; quietSamples < 3 && time.Now().Before(deadline); attempts++ {
		metrics.Read(samples)
		if samples[0].Value.Uint64()+samples[1].Value.Uint64() <= 1 {
			quietSamples++
		} else if quietSamples = 0; attempts < 20 {
			runtime.Gosched()
		} else {
			time.Sleep(100 * time.Microsecond)
		}
	}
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
