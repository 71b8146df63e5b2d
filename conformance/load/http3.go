package load

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/quic-go/quic-go"
	"github.com/quic-go/quic-go/http3"
)

// http3Connection is retired by its first failure, because quic-go reports a GOAWAY in no other way.
type http3Connection struct {
	client *http3.ClientConn
	failed atomic.Bool
}

// TryHTTP3 complains unless a QUIC handshake for the host succeeds within a second.
func (g Gateway) TryHTTP3(host string) error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	once := &client{gateway: g, protocol: protocol{3, true}}
	defer once.close()
	_, _, err := once.reserve(ctx, host)
	return err
}

// dialHTTP3 opens all of a client's connections from one socket, as quic-go's own client does. kube-proxy then
// sends the next connection to the pod that had the last one, even if that pod is stopping.
func (c *client) dialHTTP3(ctx context.Context, address string, config *tls.Config) (connection, error) {
	remote, err := net.ResolveUDPAddr("udp", address)
	if err != nil {
		return nil, err
	}
	if c.udp == nil {
		socket, err := net.ListenUDP("udp", nil)
		if err != nil {
			return nil, err
		}
		c.udp = &quic.Transport{Conn: socket}
	}
	config.NextProtos = []string{http3.NextProtoH3}
	opened, err := c.udp.Dial(ctx, remote, config, &quic.Config{HandshakeIdleTimeout: patience})
	if err != nil {
		return nil, err
	}
	return &http3Connection{client: new(http3.Transport).NewClientConn(opened)}, nil
}

func (c *http3Connection) Reserve() error {
	if c.failed.Load() {
		return errors.New("a request on the connection has failed")
	}
	return c.client.Context().Err()
}

func (c *http3Connection) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := c.client.RoundTrip(request)
	if err != nil {
		c.failed.Store(true)
	}
	return response, err
}

func (c *http3Connection) Close() error {
	return c.client.CloseWithError(quic.ApplicationErrorCode(http3.ErrCodeNoError), "")
}
