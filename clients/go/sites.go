// This file finds call sites, which are the places in the agent's code that make calls.

package chidori

import (
	"fmt"
	"path/filepath"
	"runtime"
	"strings"
)

const sdkPackage = "chidori.invalid/chidori."

// sites is the folder that call sites are relative to.
type sites string

// here returns the innermost frame of the stack that is the agent's own, as path:line, or "".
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
