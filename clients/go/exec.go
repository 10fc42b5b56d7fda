// This file has Exec and Shell, which run commands on the run's workspace.

package chidori

import (
	"context"
	"time"
	"unicode/utf8"
)

// ExecOptions are the options of [Exec] and [Shell]. The zero value has the defaults.
type ExecOptions struct {
	Dir     string            // the folder to run in, relative to the workspace
	Env     map[string]string // variables to set; the command inherits none from the agent
	Stdin   []byte            // what the command reads from its standard input
	Timeout time.Duration     // how long the command may take; by default ten minutes
	Retry   *Retry            // runs it again if it fails; only the last attempt's changes to the files are kept
}

// A CommandResult says how a command ended, and what it printed.
type CommandResult struct {
	Code      int    `json:"code"` // the exit code, or 128 + N if the signal N ended the command
	Stdout    string `json:"stdout"`
	Stderr    string `json:"stderr"`
	Truncated bool   `json:"truncated"` // the output was too long to keep whole
}

// Exec runs the program argv[0] in a sandbox, on the run's workspace. The files that it changes are committed together
// with its result. An exit code other than 0 is part of the result, and is not an error.
//
// It fails with [ErrTimeout], [ErrDenied], [ErrLimitExceeded], [ErrFile] or [ErrInvalidCall].
func Exec(ctx context.Context, argv []string, options ExecOptions) (CommandResult, error) {
	return perform[CommandResult](ctx, "exec", "exec", options.arguments(argv), withRetry(options.Retry))
}

// Shell is like [Exec], but has /bin/sh run a command line.
func Shell(ctx context.Context, line string, options ExecOptions) (CommandResult, error) {
	return perform[CommandResult](ctx, "exec", "exec", options.arguments(line), withRetry(options.Retry))
}

// Every SDK leaves out an empty option, so that a run recorded with one replays with another.
func (o ExecOptions) arguments(command any) object {
	args := object{"command": command}
	if o.Dir != "" {
		args["cwd"] = o.Dir
	}
	if len(o.Env) > 0 {
		args["env"] = o.Env
	}
	if !utf8.Valid(o.Stdin) {
		args["stdin"] = o.Stdin
	} else if len(o.Stdin) > 0 { // Recorded as text, it can be read in a trace or a diff.
		args["stdin"] = string(o.Stdin)
	}
	if o.Timeout != 0 {
		args["timeout"] = o.Timeout.Seconds()
	}
	return args
}
