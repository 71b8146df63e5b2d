package load

import (
	"fmt"
	"time"
)

// Tally is what became of a load.
type Tally struct {
	Sent, Failed int
	// Reset counts the POSTs that failed because a pod received them and then reset the connection.
	// They may have run, so no gateway may send them again. They are not in Failed.
	Reset int
	// Duplicates counts the POSTs that arrived more than once.
	Duplicates   int
	Streams, Cut int
	// Slowest is the longest that a request took, with its connection.
	Slowest time.Duration
	// Faults explains each failure, duplicate and cut.
	Faults []string
}

// Stop waits for what is in flight, and accounts for everything. A stream that ended counts as cut
// unless proxyEnded says that its proxy's life was over.
func (l *Load) Stop(proxyEnded func(StreamEnd) bool) Tally {
	l.stop()
	l.running.Wait()
	for _, client := range l.clients {
		client.close()
	}
	tally := Tally{Sent: l.Sent(), Streams: l.streams, Slowest: l.slowest}
	blame := func(count *int, at time.Time, cause any) {
		*count++
		tally.Faults = append(tally.Faults, fmt.Sprint(at.Format("15:04:05.000 "), cause))
	}
	for _, failure := range l.failures {
		if arrivals := l.Ledger.of(failure.post); failure.post != "" && len(arrivals) > 0 && arrivals[0].Reset {
			tally.Reset++
		} else {
			blame(&tally.Failed, failure.at, failure.err)
		}
	}
	for id, succeeded := range l.posts {
		switch arrivals := l.Ledger.of(id); {
		case len(arrivals) > 1:
			blame(&tally.Duplicates, time.Now(), fmt.Sprintf("a POST arrived more than once: %+v", arrivals))
		case len(arrivals) == 0 && succeeded:
			blame(&tally.Failed, time.Now(), fmt.Sprintf("POST %s succeeded, but no backend reported it", id))
		}
	}
	for _, end := range l.ends {
		if !proxyEnded(end) {
			blame(&tally.Cut, end.At, end.err)
		}
	}
	return tally
}
