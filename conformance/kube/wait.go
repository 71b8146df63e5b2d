package kube

import (
	"testing"
	"time"
)

const (
	patience  = 60 * time.Second
	pollEvery = 200 * time.Millisecond
)

// Eventually waits until check passes, and otherwise ends the test with its last complaint.
func Eventually(t testing.TB, what string, check func() error) {
	t.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(pollEvery) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("waited %v for %s: %v", patience, what, err)
		}
	}
}

// Consistently ends the test unless check passes throughout a period.
func Consistently(t testing.TB, what string, period time.Duration, check func() error) {
	t.Helper()
	for deadline := time.Now().Add(period); ; time.Sleep(min(time.Second, period/4)) {
		if err := check(); err != nil {
			t.Fatalf("expected %s: %v", what, err)
		}
		if time.Now().After(deadline) {
			return
		}
	}
}
