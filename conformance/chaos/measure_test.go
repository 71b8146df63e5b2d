package chaos

import (
	"fmt"
	"strings"
	"testing"
	"text/tabwriter"
	"time"

	"propylon.dev/conformance/kube"
	"propylon.dev/conformance/load"
)

const faultsShown = 20

// table collects one row for each disruption.
type table struct {
	names   []string
	tallies []load.Tally
}

func (t *table) String() string {
	var text strings.Builder
	columns := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprintln(columns, "scenario\tsent\tfailed\tPOSTs reset by their pod\tduplicates\tstreams\tcut\tslowest")
	row := func(name string, each load.Tally) {
		fmt.Fprintf(columns, "%s\t%d\t%d\t%d\t%d\t%d\t%d\t%.1f s\n",
			name, each.Sent, each.Failed, each.Reset, each.Duplicates, each.Streams, each.Cut, each.Slowest.Seconds())
	}
	var all load.Tally
	for index, each := range t.tallies {
		row(t.names[index], each)
		all.Sent += each.Sent
		all.Failed += each.Failed
		all.Reset += each.Reset
		all.Duplicates += each.Duplicates
		all.Streams += each.Streams
		all.Cut += each.Cut
		all.Slowest = max(all.Slowest, each.Slowest)
	}
	row("total", all)
	columns.Flush()
	return text.String()
}

// measure runs a load from before a disruption until the cluster is at rest again, and fails on any loss.
func (r *rig) measure(t *testing.T, results *table, plan load.Plan, disrupt func(*rig, *testing.T)) {
	r.load = load.Start(plan)
	defer func() {
		tally := r.load.Stop(r.lives.proxyEnded)
		results.names, results.tallies = append(results.names, t.Name()), append(results.tallies, tally)
		if len(tally.Faults) > 0 {
			shown := tally.Faults[:min(len(tally.Faults), faultsShown)]
			t.Errorf("%d failed, %d duplicates, %d streams cut:\n%s", tally.Failed, tally.Duplicates, tally.Cut, strings.Join(shown, "\n"))
		}
	}()
	kube.Eventually(t, "the streams to open", r.load.Steady)
	r.carry(t, 24)
	t.Logf("%s disrupting", time.Now().Format("15:04:05.000"))
	disrupt(r, t)
	r.awaitSettled(t)
	kube.Eventually(t, "the streams to be open", r.load.Steady)
	kube.Must(t, r.lives.crashes())
}

// carry lets some requests pass in the present state.
func (r *rig) carry(t *testing.T, requests int) {
	t.Helper()
	goal := r.load.Sent() + requests
	kube.Eventually(t, "requests to pass", func() error {
		if left := goal - r.load.Sent(); left > 0 {
			return fmt.Errorf("%d are yet to be sent", left)
		}
		return nil
	})
}
