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

// A goroutine inherits its creator's profiler labels, which is the only way to tell whose it is.
const scopeLabel = "chidori"

// settle waits until no other goroutine of the process can run, or for limit if they keep running.
func settle(limit time.Duration) {
	samples := []metrics.Sample{
		{Name: "/sched/goroutines/running:goroutines"},
		{Name: "/sched/goroutines/runnable:goroutines"},
	}
	deadline := time.Now().Add(limit)
	// The counts are approximate, so one calm look is not believed.
	for looks, calm := 0, 0; calm < 3 && time.Now().Before(deadline); looks++ {
		metrics.Read(samples)
		if samples[0].Value.Uint64()+samples[1].Value.Uint64() <= 1 {
			calm++
		} else if calm = 0; looks < 20 {
			runtime.Gosched()
		} else {
			time.Sleep(100 * time.Microsecond)
		}
	}
}

// One profile serves all the runs of a process.
var census struct {
	sync.Mutex
	takenAt time.Time
	counts  map[string]int
}

var labelledStack = regexp.MustCompile(`(?m)^(\d+) @.*\n# labels: .*"` + scopeLabel + `":"([\d.]+)".*\n((?:#.*\n)*)`)

// countGoroutines counts those with these labels, but for any that waits for others in a sync.WaitGroup.
// One that waits on a channel is counted, since a timer could be what it waits for.
func countGoroutines(labels []string, maxAge time.Duration) (count int) {
	asked := time.Now()
	census.Lock()
	defer census.Unlock()
	if asked.Sub(census.takenAt) > maxAge {
		census.takenAt, census.counts = time.Now(), map[string]int{}
		var profile strings.Builder
		_ = pprof.Lookup("goroutine").WriteTo(&profile, 1) // A Builder takes every write.
		for _, stack := range labelledStack.FindAllStringSubmatch(profile.String(), -1) {
			if !strings.Contains(stack[3], "\tsync.(*WaitGroup).Wait+") {
				alike, _ := strconv.Atoi(stack[1])
				census.counts[stack[2]] += alike
			}
		}
	}
	for _, label := range labels {
		count += census.counts[label]
	}
	return count
}
