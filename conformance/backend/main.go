// Backend is the service behind the gateway in our cluster tests. It stops as a well-made service
// does, reports every POST that reaches it, and resets connections when it is told to.
package main

import (
	"context"
	"flag"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"google.golang.org/grpc"
)

const (
	// stopDelay is how long a pod goes on serving after SIGTERM, while it is withdrawn.
	stopDelay   = 3 * time.Second
	stopTimeout = 10 * time.Second
)

type backend struct {
	service, pod, ledger string
	resets               resets
	stopping             atomic.Bool
	// sockets counts the WebSockets, for which an HTTP server's Shutdown does not wait.
	sockets sync.WaitGroup
}

func main() {
	b := &backend{}
	flag.StringVar(&b.service, "service", "", "the name that replies give")
	flag.StringVar(&b.ledger, "ledger", "", "the URL to report each POST to")
	flag.Parse()
	b.pod, _ = os.Hostname()
	terminated, _ := signal.NotifyContext(context.Background(), syscall.SIGTERM)

	web := &http.Server{Handler: b}
	go web.Serve(resettingListener{listen(":8080"), b})
	go web.Serve(listen(":8081"))
	secure := &http.Server{Handler: b}
	if _, err := os.Stat("/tls/tls.crt"); err == nil {
		go secure.ServeTLS(listen(":8443"), "/tls/tls.crt", "/tls/tls.key")
	}
	rpc := grpc.NewServer(grpc.UnknownServiceHandler(b.serveGRPC))
	go rpc.Serve(listen(":9000"))

	// Readiness has a port of its own, so a pod that resets connections stays Ready.
	control := http.NewServeMux()
	control.HandleFunc("GET /ready", func(http.ResponseWriter, *http.Request) {})
	control.HandleFunc("PUT /reset/{when}", b.resets.control)
	go http.Serve(listen(":8090"), control)

	<-terminated.Done()
	time.Sleep(stopDelay)
	time.AfterFunc(stopTimeout, func() { log.Fatal("requests are still open") })
	b.stopping.Store(true)
	_ = web.Shutdown(context.Background())
	_ = secure.Shutdown(context.Background())
	rpc.GracefulStop()
	b.sockets.Wait()
}

func listen(address string) net.Listener {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		log.Fatal(err)
	}
	return listener
}
