package main

import (
	"bufio"
	"fmt"
	"net"
	"net/http"
	"sync/atomic"
	"time"
)

// acceptGrace is how long a connection that is reset on arrival is first left to deliver a request.
// Without it the kernel would discard POSTs that had reached the pod, and they could not be counted.
const acceptGrace = 20 * time.Millisecond

// resets is the fault on port 8080.
type resets struct {
	// onRequest resets a connection once it has carried a request.
	onRequest atomic.Bool
	// onAccept also resets every new connection, even one that stays silent.
	onAccept atomic.Bool
	count    atomic.Int64
}

// control takes "request", "accept" or "never", and answers with the resets since it was last called.
func (r *resets) control(w http.ResponseWriter, request *http.Request) {
	when := request.PathValue("when")
	r.onAccept.Store(when == "accept")
	r.onRequest.Store(when == "accept" || when == "request")
	fmt.Fprint(w, r.count.Swap(0))
}

func (r *resets) active() bool {
	return r.onRequest.Load()
}

func (r *resets) reset(connection net.Conn) {
	r.count.Add(1)
	_ = connection.(*net.TCPConn).SetLinger(0)
	connection.Close()
}

type resettingListener struct {
	net.Listener
	backend *backend
}

func (l resettingListener) Accept() (net.Conn, error) {
	for {
		connection, err := l.Listener.Accept()
		if err != nil || !l.backend.resets.onAccept.Load() {
			return connection, err
		}
		go func() {
			time.Sleep(acceptGrace)
			_ = connection.SetReadDeadline(time.Now().Add(acceptGrace))
			if request, err := http.ReadRequest(bufio.NewReader(connection)); err == nil {
				l.backend.report(request, true)
			}
			l.backend.resets.reset(connection)
		}()
	}
}
