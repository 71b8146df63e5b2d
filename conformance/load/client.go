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

	"github.com/quic-go/quic-go"
)

// patience is how long a request, or a message of a stream, may take before it has failed.
const patience = 10 * time.Second

// Gateway is where the load goes.
type Gateway struct {
	// Plain and Secure are host:port.
	Plain, Secure string
	Roots         *x509.CertPool
	// HTTP3 says that the secure port serves QUIC too.
	HTTP3 bool
}

func (g Gateway) protocols() []protocol {
	protocols := []protocol{{1, false}, {1, true}, {2, false}, {2, true}}
	if g.HTTP3 {
		protocols = append(protocols, protocol{3, true})
	}
	return protocols
}

type protocol struct {
	// major is the major version of HTTP.
	major  int
	secure bool
}

func (p protocol) multiplexes() bool {
	return p.major > 1
}

func (p protocol) String() string {
	name := fmt.Sprint("HTTP/", p.major)
	if p.secure {
		name += " over TLS"
	}
	return name
}

// connection is one connection in any version of HTTP.
type connection interface {
	http.RoundTripper
	io.Closer
	// Reserve fails if the connection takes no more requests.
	Reserve() error
}

// client sends each request at most once. An http.Transport would not: it silently repeats idempotent
// requests on a reused connection, and streams that were refused. Those retries belong to its pool,
// so a client holds a bare connection instead.
type client struct {
	gateway  Gateway
	protocol protocol

	mutex sync.Mutex
	open  connection
	// udp is the socket of its HTTP/3 connections.
	udp *quic.Transport
}

// reserve takes a place on the open connection or, if the server has retired that, on a new one.
func (c *client) reserve(ctx context.Context, host string) (reserved connection, reused bool, err error) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if retired := c.open; retired != nil {
		if retired.Reserve() == nil {
			return retired, true, nil
		}
		// Other streams may still be in flight on it.
		time.AfterFunc(patience, func() { retired.Close() })
		c.open = nil
	}
	opened, err := c.connect(ctx, host)
	if err != nil {
		return nil, false, err
	}
	c.open = opened
	return opened, false, nil
}

func (c *client) connect(ctx context.Context, host string) (connection, error) {
	config := &tls.Config{RootCAs: c.gateway.Roots, ServerName: host}
	scheme, address := c.gateway.place(c.protocol.secure)
	if c.protocol.major == 3 {
		return c.dialHTTP3(ctx, address, config)
	}
	transport := &http.Transport{Protocols: new(http.Protocols), TLSClientConfig: config}
	transport.Protocols.SetHTTP1(c.protocol.major == 1)
	transport.Protocols.SetHTTP2(c.protocol.major == 2)
	transport.Protocols.SetUnencryptedHTTP2(c.protocol.major == 2)
	return transport.NewClientConn(ctx, scheme, address)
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
		if err != nil && c.protocol.multiplexes() && reused && !written.Load() && ctx.Err() == nil {
			continue
		}
		if err != nil {
			return nil, nil, err
		}
		defer response.Body.Close()
		if response.ProtoMajor != c.protocol.major {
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
	if c.udp != nil {
		c.udp.Close()
		c.udp.Conn.Close()
		c.udp = nil
	}
}
