// Package load sends steady traffic that never retries, holds streams open, and accounts for all of it.
package load

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"sync"
	"sync/atomic"
	"time"
)

// patience is how long a request, or a message of a stream, may take before it has failed.
const patience = 10 * time.Second

// Gateway is where the load goes.
type Gateway struct {
	// Plain and Secure are host:port.
	Plain, Secure string
	Roots         *x509.CertPool
}

type protocol struct{ http2, secure bool }

var protocols = []protocol{{false, false}, {false, true}, {true, false}, {true, true}}

func (p protocol) String() string {
	name := "HTTP/1.1"
	if p.http2 {
		name = "HTTP/2"
	}
	if p.secure {
		name += " over TLS"
	}
	return name
}

// client sends each request at most once. An http.Transport would not: it silently repeats idempotent
// requests on a reused connection, and HTTP/2 streams that were refused. Those retries belong to
// its pool, so a client holds a bare http.ClientConn instead.
type client struct {
	gateway  Gateway
	protocol protocol

	mutex sync.Mutex
	open  *http.ClientConn
}

// reserve takes a place on the open connection or, if the server has retired that, on a new one.
func (c *client) reserve(ctx context.Context, host string) (connection *http.ClientConn, reused bool, err error) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if retired := c.open; retired != nil {
		if retired.Reserve() == nil {
			return retired, true, nil
		}
		// Other streams may still be in flight on it.
		time.AfterFunc(patience, func() { retired.Close() })
	}
	transport := &http.Transport{Protocols: new(http.Protocols), TLSClientConfig: &tls.Config{RootCAs: c.gateway.Roots, ServerName: host}}
	transport.Protocols.SetHTTP1(!c.protocol.http2)
	transport.Protocols.SetHTTP2(c.protocol.http2)
	transport.Protocols.SetUnencryptedHTTP2(c.protocol.http2)
	scheme, address := c.gateway.place(c.protocol.secure)
	c.open, err = transport.NewClientConn(ctx, scheme, address)
	return c.open, false, err
}

func (g Gateway) place(secure bool) (scheme, address string) {
	if secure {
		return "https", g.Secure
	}
	return "http", g.Plain
}

func (g Gateway) dial(ctx context.Context, secure bool) (net.Conn, error) {
	_, address := g.place(secure)
	return new(net.Dialer).DialContext(ctx, "tcp", address)
}

// send returns a response and its whole body.
func (c *client) send(build func(ctx context.Context, scheme string) *http.Request) (*http.Response, []byte, error) {
	var written atomic.Bool
	trace := &httptrace.ClientTrace{WroteHeaderField: func(string, []string) { written.Store(true) }}
	ctx, cancel := context.WithTimeout(httptrace.WithClientTrace(context.Background(), trace), patience)
	defer cancel()
	scheme, _ := c.gateway.place(c.protocol.secure)
	for {
		request := build(ctx, scheme)
		connection, reused, err := c.reserve(ctx, request.Host)
		if err != nil {
			return nil, nil, fmt.Errorf("connecting: %w", err)
		}
		response, err := connection.RoundTrip(request)
		// A GOAWAY can arrive between the reservation and the first byte. Nothing has been sent then.
		if err != nil && c.protocol.http2 && reused && !written.Load() && ctx.Err() == nil {
			continue
		}
		if err != nil {
			return nil, nil, err
		}
		defer response.Body.Close()
		if (response.ProtoMajor == 2) != c.protocol.http2 {
			return nil, nil, fmt.Errorf("the answer is in %s", response.Proto)
		}
		body, err := io.ReadAll(response.Body)
		return response, body, err
	}
}

func (c *client) close() {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if c.open != nil {
		c.open.Close()
		c.open = nil
	}
}
