package main

import (
	"net/http"

	"github.com/gorilla/websocket"
)

func echoWebSocket(w http.ResponseWriter, r *http.Request) {
	socket, err := new(websocket.Upgrader).Upgrade(w, r, nil)
	if err != nil {
		return
	}
	defer socket.Close()
	for {
		kind, text, err := socket.ReadMessage()
		if err != nil || socket.WriteMessage(kind, text) != nil {
			return
		}
	}
}

// openWebSocket has one stream, however many are asked for.
func openWebSocket(to target, _ int) ([]exchange, error) {
	socket, _, err := new(websocket.Dialer).Dial("ws://"+to.address+to.path, http.Header{"Host": {to.host}})
	send := func() error {
		if err := socket.WriteMessage(websocket.TextMessage, message); err != nil {
			return err
		}
		_, answer, err := socket.ReadMessage()
		return check(answer, err)
	}
	return []exchange{send}, err
}
