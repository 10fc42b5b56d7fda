// Package chidori makes a Go program a durable agent.
//
// An agent asks the chidorid daemon for every side effect, and the daemon records each result in the run's journal.
// After a crash the agent runs again from the top, and its earlier calls return their recorded results.
//
//	func main() {
//		chidori.Main(func(ctx context.Context, in struct{ Topic string }) (string, error) {
//			return chidori.Prompt[string](ctx, "Write a line about "+in.Topic, chidori.PromptOptions{})
//		})
//	}
//
// [Main] is the entry point of an agent's own program. A service runs agents in its process with [Connect] and [Run].
//
// # Calls
//
// Every call takes the context that the agent, step or tool was given, or one derived from it. Wrap your own code in
// [Step] if it is safe to repeat, and in a [Tool] if it has a side effect. [Prompt] asks a model, [Transport] records
// HTTP requests, [Exec] runs a command, and [Input] asks a person. [Call] makes any call that has no function of its
// own.
//
// Outside steps and tools, an agent must make the same calls each time it runs. So use [Now], [Random], [Sleep] and
// [WithTimeout] in place of the standard library's clock, random numbers and timers.
//
// # Values and errors
//
// Arguments and results are recorded as JSON, following the struct tags and marshalers of [encoding/json]. A value that
// could not come back the same fails with [ErrInvalidValue]. A failed call returns an [*Error], live and on replay
// alike, which works with [errors.Is] and [errors.As].
package chidori
