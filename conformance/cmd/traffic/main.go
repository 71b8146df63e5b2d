// Traffic is the benchmark's client for the protocols that h2load lacks, and the backend for those of
// them that nginx cannot serve. It fails at the first wrong answer.
package main

import (
	"encoding/json"
	"flag"
	"log"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"time"
)

// message is what gRPC calls and WebSockets carry, and get back.
var message = []byte(strings.Repeat("0123456789abcdef", 4))

// target is where the load goes.
type target struct {
	address, host, path string
	header              http.Header
}

// exchange sends one request or message, and checks its answer.
type exchange func() error

// A protocol opens a connection, and returns an exchange for each of so many streams on it.
type protocol func(to target, streams int) ([]exchange, error)

var protocols = map[string]protocol{
	"grpc-unary":  openUnaryCalls,
	"grpc-stream": openGRPCStreams,
	"websocket":   openWebSocket,
	"http3":       openHTTP3,
}

func main() {
	log.SetFlags(0)
	to := target{header: http.Header{}}
	grpcBackend := flag.String("serve-grpc", "", "be a backend: answer gRPC at this address")
	socketBackend := flag.String("serve-websocket", "", "and WebSockets at this one")
	name := flag.String("protocol", "", "grpc-unary, grpc-stream, websocket or http3")
	requests := flag.Int("requests", 0, "requests or messages, in all")
	connections := flag.Int("connections", 1, "connections")
	streams := flag.Int("streams", 1, "streams at once on each connection")
	flag.StringVar(&to.address, "address", "", "the proxy's address")
	flag.StringVar(&to.host, "host", "", "the server name")
	flag.StringVar(&to.path, "path", "/", "the path, unless it is gRPC")
	flag.Func("header", "a header for HTTP/3, as NAME: VALUE", func(line string) error {
		name, value, _ := strings.Cut(line, ": ")
		to.header.Add(name, value)
		return nil
	})
	flag.Parse()
	if *grpcBackend != "" {
		go func() { log.Fatal(serveGRPC(*grpcBackend)) }()
		log.Fatal(http.ListenAndServe(*socketBackend, http.HandlerFunc(echoWebSocket)))
	}
	open, isKnown := protocols[*name]
	if !isKnown {
		log.Fatalf("%q is not a protocol", *name)
	}
	var exchanges []exchange
	for range *connections {
		opened, err := open(to, *streams)
		if err != nil {
			log.Fatal(err)
		}
		exchanges = append(exchanges, opened...)
	}
	if err := json.NewEncoder(os.Stdout).Encode(run(exchanges, *requests)); err != nil {
		log.Fatal(err)
	}
}

type result struct {
	PerSecond float64 `json:"per_second"`
	P99       float64 `json:"p99_ms"`
}

// run has the exchanges take the requests in turn. Each sends one after another.
func run(exchanges []exchange, requests int) result {
	latencies := make([]time.Duration, requests)
	began := time.Now()
	var running sync.WaitGroup
	for first, send := range exchanges {
		running.Go(func() {
			for index := first; index < requests; index += len(exchanges) {
				sent := time.Now()
				if err := send(); err != nil {
					log.Fatal(err)
				}
				latencies[index] = time.Since(sent)
			}
		})
	}
	running.Wait()
	elapsed := time.Since(began)
	slices.Sort(latencies)
	return result{float64(requests) / elapsed.Seconds(), latencies[requests*99/100].Seconds() * 1000}
}
