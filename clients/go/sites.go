package chidori

import (
	"context"
	"fmt"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"strings"
)

const sdkPackage = "chidori.invalid/chidori."

// sites is the folder that places in the agent's code are given from.
type sites string

// here is the innermost place on the stack that is the agent's own, as path:line.
func (root sites) here() string {
	var callers [32]uintptr
	frames := runtime.CallersFrames(callers[:runtime.Callers(2, callers[:])])
	for more := true; more; {
		var frame runtime.Frame
		frame, more = frames.Next()
		path, isInside := strings.CutPrefix(frame.File, filepath.ToSlash(string(root))+"/")
		if isInside && !strings.HasPrefix(frame.Function, sdkPackage) {
			return validText(fmt.Sprintf("%s:%d", path, frame.Line))
		}
	}
	return ""
}

// guarded runs the agent's code and always calls done, even after a panic or runtime.Goexit.
func (s *session) guarded(ctx context.Context, code func(context.Context) ([]byte, error), done func([]byte, error)) {
	var result []byte
	var err error = &Error{Type: "panic", Message: "runtime.Goexit was called"}
	defer func() {
		if value := recover(); value != nil {
			failure := &Error{Type: "panic", Message: fmt.Sprint(value), traceback: string(debug.Stack()), site: s.sites.here()}
			if cause, ok := value.(error); ok {
				failure.Seq = causeSeq(cause)
			}
			err = failure
		}
		done(result, err)
	}()
	result, err = code(ctx)
}
