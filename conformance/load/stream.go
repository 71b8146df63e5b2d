package load

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/gorilla/websocket"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/stats"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"propylon.dev/conformance/backend/reply"
)

const messageEvery = 500 * time.Millisecond

// Stream is a WebSocket or a bidirectional gRPC call that is held open, and opened again if it ends.
type Stream struct {
	Host         string
	GRPC, Secure bool
	// Messages, if set, makes the client itself end each stream after so many.
	Messages int
}

func (s Stream) String() string {
	name := "WebSocket"
	if s.GRPC {
		name = "gRPC stream"
	}
	if s.Secure {
		name += " over TLS"
	}
	return name + " to " + s.Host
}

// StreamEnd is a stream that neither its client nor its backend chose to end.
type StreamEnd struct {
	At time.Time
	// Proxy is the IP address of the pod that carried it.
	Proxy string
	err   error
}

// conversation sends a message and returns its answer. Cancelling the context that opened it ends it.
type conversation func(message []byte) ([]byte, error)

func (l *Load) keepOpen(ctx context.Context, stream Stream) {
	for ctx.Err() == nil {
		l.hold(ctx, stream)
		time.Sleep(pace)
	}
}

// hold returns when the stream ends. One that never opens is a failed request.
func (l *Load) hold(running context.Context, stream Stream) {
	ctx, end := context.WithCancel(context.Background())
	defer end()
	silence := time.AfterFunc(patience, end)
	defer silence.Stop()
	open := l.Gateway.openWebSocket
	if stream.GRPC {
		open = l.Gateway.openGRPC
	}
	l.sent.Add(1)
	converse, err := open(ctx, stream)
	var answer reply.Reply
	if err == nil {
		answer, err = ask(converse, 0)
	}
	if err != nil {
		l.note("", "opening a "+stream.String(), err)
		return
	}
	l.mutex.Lock()
	l.streams++
	l.mutex.Unlock()
	l.streamsOpen.Add(1)
	defer l.streamsOpen.Add(-1)

	// A last message follows the order to stop, so that a stream cut at the very end is still seen.
	for turn := 1; !answer.Last && running.Err() == nil && turn != stream.Messages; turn++ {
		time.Sleep(messageEvery)
		silence.Reset(patience)
		next, err := ask(converse, turn)
		if err != nil {
			err = fmt.Errorf("%s through %s to %s: %w", stream, answer.Proxy, answer.Pod, err)
			l.mutex.Lock()
			defer l.mutex.Unlock()
			l.ends = append(l.ends, StreamEnd{time.Now(), answer.Proxy, err})
			return
		}
		answer = next
	}
}

func ask(converse conversation, turn int) (answer reply.Reply, err error) {
	message := strconv.Itoa(turn)
	text, err := converse([]byte(message))
	if err == nil && (json.Unmarshal(text, &answer) != nil || answer.Echo != message) {
		err = fmt.Errorf("message %s was answered with %q", message, text)
	}
	return answer, err
}

func (g Gateway) openWebSocket(ctx context.Context, stream Stream) (conversation, error) {
	dialer := websocket.Dialer{
		NetDialContext:   func(ctx context.Context, _, _ string) (net.Conn, error) { return g.dial(ctx, stream.Secure) },
		TLSClientConfig:  &tls.Config{RootCAs: g.Roots},
		HandshakeTimeout: patience,
	}
	scheme := "ws://"
	if stream.Secure {
		scheme = "wss://"
	}
	socket, _, err := dialer.DialContext(ctx, scheme+stream.Host+"/socket", nil)
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { socket.Close() })
	return func(message []byte) ([]byte, error) {
		if err := socket.WriteMessage(websocket.TextMessage, message); err != nil {
			return nil, err
		}
		_, text, err := socket.ReadMessage()
		return text, err
	}, nil
}

func (g Gateway) openGRPC(ctx context.Context, stream Stream) (conversation, error) {
	security := insecure.NewCredentials()
	if stream.Secure {
		security = credentials.NewTLS(&tls.Config{RootCAs: g.Roots})
	}
	attempts := &attempts{}
	connection, err := grpc.NewClient("passthrough:///"+stream.Host,
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return g.dial(ctx, stream.Secure) }),
		grpc.WithTransportCredentials(security), grpc.WithDisableRetry(), grpc.WithStatsHandler(attempts))
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { connection.Close() })
	call, err := connection.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, "/chaos.Echo/Converse")
	if err != nil {
		return nil, err
	}
	return func(message []byte) ([]byte, error) {
		// If sending fails, receiving gives the cause.
		_ = call.SendMsg(wrapperspb.Bytes(message))
		var answer wrapperspb.BytesValue
		err := call.RecvMsg(&answer)
		if attempts.sent.Load() > 1 {
			err = errors.Join(err, errors.New("the gRPC client sent the call again"))
		}
		return answer.Value, err
	}, nil
}

// attempts counts how often a call is sent, since gRPC's transparent retries cannot be turned off.
type attempts struct{ sent atomic.Int32 }

func (a *attempts) HandleRPC(_ context.Context, event stats.RPCStats) {
	if _, sent := event.(*stats.OutHeader); sent {
		a.sent.Add(1)
	}
}

func (*attempts) TagRPC(ctx context.Context, _ *stats.RPCTagInfo) context.Context   { return ctx }
func (*attempts) TagConn(ctx context.Context, _ *stats.ConnTagInfo) context.Context { return ctx }
func (*attempts) HandleConn(context.Context, stats.ConnStats)                       {}
