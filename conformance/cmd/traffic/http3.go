package main

import (
	"context"
	"io"
	"net/http"

	"github.com/quic-go/quic-go"
	"github.com/quic-go/quic-go/http3"
)

func openHTTP3(to target, streams int) (exchanges []exchange, err error) {
	config := to.tls()
	config.NextProtos = []string{http3.NextProtoH3}
	connection, err := quic.DialAddr(context.Background(), to.address, config, nil)
	if err != nil {
		return nil, err
	}
	request, err := http.NewRequest(http.MethodGet, "https://"+to.host+to.path, nil)
	if err != nil {
		return nil, err
	}
	request.Header = to.header
	client := new(http3.Transport).NewClientConn(connection)
	for range streams {
		exchanges = append(exchanges, func() error {
			response, err := client.RoundTrip(request)
			if err != nil {
				return err
			}
			defer response.Body.Close()
			return check(io.ReadAll(response.Body))
		})
	}
	return exchanges, nil
}
