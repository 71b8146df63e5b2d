package load

import (
	"encoding/json"
	"net/http"
	"sync"

	"propylon.dev/conformance/backend/reply"
)

// Ledger is the HTTP handler that backends report each POST to, before they answer it.
type Ledger struct {
	mutex    sync.Mutex
	arrivals map[string][]reply.Arrival
}

func (l *Ledger) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var arrival reply.Arrival
	if err := json.NewDecoder(r.Body).Decode(&arrival); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	l.record(arrival)
}

func (l *Ledger) record(arrival reply.Arrival) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	if l.arrivals == nil {
		l.arrivals = map[string][]reply.Arrival{}
	}
	l.arrivals[arrival.ID] = append(l.arrivals[arrival.ID], arrival)
}

func (l *Ledger) of(id string) []reply.Arrival {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	return l.arrivals[id]
}
