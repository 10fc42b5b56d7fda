// This file tests the agent against each recorded run in runs/. No model is asked, and no tool runs.

package main

import (
	"os/exec"
	"path/filepath"
	"testing"
)

func TestItMakesTheRecordedCalls(t *testing.T) { checkEachRun(t, "replay") }

func TestItSurvivesACrashAtAnyCall(t *testing.T) { checkEachRun(t, "drill") }

func checkEachRun(t *testing.T, command string) {
	manifests, _ := filepath.Glob("runs/*/manifest.json")
	if len(manifests) == 0 {
		t.Fatal("runs/ has no recorded run; README.md says how to record one")
	}
	for _, manifest := range manifests {
		run := filepath.Base(filepath.Dir(manifest))
		t.Run(run, func(t *testing.T) {
			printed, err := exec.Command("chidorictl", command, "agent.go", run, "--runs-dir", "runs").CombinedOutput()
			if err != nil {
				t.Fatalf("%v\n%s", err, printed)
			}
		})
	}
}
