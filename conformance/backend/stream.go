package main

import (
	"encoding/json"
	"net/http"

	"github.com/gorilla/websocket"
	"google.golang.org/grpc"
	"google.golang.org/grpc/peer"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"propylon.dev/conformance/backend/reply"
)

// converse answers each message. A stopping pod says so in its last answer, which is how a client
// tells a stream that its backend ended from one that was cut.
func (b *backend) converse(answer reply.Reply, receive func() ([]byte, error), send func([]byte) error) error {
	for !answer.Last {
		message, err := receive()
		if err != nil {
			return err
		}
		answer.Echo, answer.Last = string(message), b.stopping.Load()
		text, _ := json.Marshal(answer)
		if err := send(text); err != nil {
			return err
		}
	}
	return nil
}

func (b *backend) serveWebSocket(w http.ResponseWriter, r *http.Request, answer reply.Reply) {
	b.sockets.Add(1)
	defer b.sockets.Done()
	socket, err := (&websocket.Upgrader{}).Upgrade(w, r, nil)
	if err != nil {
		return
	}
	defer socket.Close()
	receive := func() ([]byte, error) {
		_, message, err := socket.ReadMessage()
		return message, err
	}
	_ = b.converse(answer, receive, func(text []byte) error { return socket.WriteMessage(websocket.TextMessage, text) })
}

func (b *backend) serveGRPC(_ any, stream grpc.ServerStream) error {
	from, _ := peer.FromContext(stream.Context())
	receive := func() ([]byte, error) {
		var message wrapperspb.BytesValue
		err := stream.RecvMsg(&message)
		return message.Value, err
	}
	return b.converse(b.reply(9000, from.Addr.String()), receive, func(text []byte) error { return stream.SendMsg(wrapperspb.Bytes(text)) })
}
