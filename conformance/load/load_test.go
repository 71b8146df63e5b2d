package load

import (
	"encoding/json"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"github.com/gorilla/websocket"
	"github.com/quic-go/quic-go/http3"

	"propylon.dev/conformance/backend/reply"
	"propylon.dev/conformance/kube"
)

// These tests stand a faulty gateway on loopback, to show that the zeros of a chaos run are earned.

// run sends at least 100 requests to a handler, in every protocol.
func run(t *testing.T, ledger *Ledger, streams []Stream, handler http.HandlerFunc) Tally {
	plain, secure := httptest.NewUnstartedServer(handler), httptest.NewUnstartedServer(handler)
	plain.Config.Protocols = new(http.Protocols)
	plain.Config.Protocols.SetHTTP1(true)
	plain.Config.Protocols.SetUnencryptedHTTP2(true)
	plain.Start()
	defer plain.Close()
	secure.EnableHTTP2 = true
	secure.StartTLS()
	defer secure.Close()
	roots := secure.Client().Transport.(*http.Transport).TLSClientConfig.RootCAs
	socket, err := net.ListenPacket("udp", secure.Listener.Addr().String())
	kube.Must(t, err)
	defer socket.Close()
	quic := &http3.Server{Handler: handler, TLSConfig: secure.TLS}
	go quic.Serve(socket)
	defer quic.Close()

	load := Start(Plan{
		Gateway: Gateway{Plain: plain.Listener.Addr().String(), Secure: secure.Listener.Addr().String(), Roots: roots, HTTP3: true},
		Ledger:  ledger,
		Targets: []Target{{"example.com", func(http.Header, reply.Reply) error { return nil }}},
		Streams: streams,
	})
	kube.Eventually(t, "100 requests", func() error {
		if load.Sent() < 100 {
			return io.ErrShortWrite
		}
		return nil
	})
	return load.Stop(func(StreamEnd) bool { return false })
}

func answer(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	_ = json.NewEncoder(w).Encode(reply.Reply{Echo: string(body)})
}

func arrive(ledger *Ledger, r *http.Request, reset bool) {
	if r.Method == http.MethodPost {
		ledger.record(reply.Arrival{ID: r.Header.Get("X-Id"), Reset: reset})
	}
}

func TestEveryDroppedRequestIsCountedAndNoneIsSentAgain(t *testing.T) {
	var ledger Ledger
	var arrived, dropped atomic.Int64
	tally := run(t, &ledger, nil, func(w http.ResponseWriter, r *http.Request) {
		arrive(&ledger, r, false)
		if arrived.Add(1)%5 == 0 {
			dropped.Add(1)
			panic(http.ErrAbortHandler)
		}
		answer(w, r)
	})
	if tally.Sent != int(arrived.Load()) || tally.Failed != int(dropped.Load()) || tally.Duplicates != 0 {
		t.Errorf("%d arrived and %d were dropped, but the tally is %+v", arrived.Load(), dropped.Load(), tally)
	}
}

func TestOnlyPostsThatAResettingPodReceivedAreCountedApart(t *testing.T) {
	var ledger Ledger
	var posts atomic.Int64
	tally := run(t, &ledger, nil, func(w http.ResponseWriter, r *http.Request) {
		arrive(&ledger, r, true)
		if r.Method == http.MethodPost {
			posts.Add(1)
		}
		w.WriteHeader(http.StatusBadGateway)
	})
	if tally.Reset != int(posts.Load()) || tally.Failed != tally.Sent-tally.Reset {
		t.Errorf("%d POSTs were reset, but the tally is %+v", posts.Load(), tally)
	}
}

func TestAPostThatArrivesTwiceIsADuplicate(t *testing.T) {
	var ledger Ledger
	tally := run(t, &ledger, nil, func(w http.ResponseWriter, r *http.Request) {
		arrive(&ledger, r, true)
		arrive(&ledger, r, false)
		answer(w, r)
	})
	if tally.Duplicates == 0 || tally.Duplicates != len(ledger.arrivals) || tally.Failed != 0 {
		t.Errorf("%d POSTs arrived twice, but the tally is %+v", len(ledger.arrivals), tally)
	}
}

func TestAStreamIsCutUnlessItsBackendEndedIt(t *testing.T) {
	for _, last := range []bool{false, true} {
		var ledger Ledger
		tally := run(t, &ledger, []Stream{{Host: "example.com"}}, func(w http.ResponseWriter, r *http.Request) {
			if !websocket.IsWebSocketUpgrade(r) {
				arrive(&ledger, r, false)
				answer(w, r)
			} else if socket, err := (&websocket.Upgrader{}).Upgrade(w, r, nil); err == nil {
				defer socket.Close()
				_, message, _ := socket.ReadMessage()
				_ = socket.WriteJSON(reply.Reply{Echo: string(message), Last: last})
			}
		})
		if tally.Streams == 0 || (tally.Cut == 0) != last || tally.Failed != 0 {
			t.Errorf("with Last=%v, the tally is %+v", last, tally)
		}
	}
}
