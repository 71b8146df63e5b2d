package main

import (
	"context"
	"errors"
	"io"
	"net"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

const method = "/bench.Echo/Say"

func serveGRPC(address string) error {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	return grpc.NewServer(grpc.UnknownServiceHandler(echoGRPC)).Serve(listener)
}

func echoGRPC(_ any, stream grpc.ServerStream) error {
	for {
		var value wrapperspb.BytesValue
		if err := stream.RecvMsg(&value); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if err := stream.SendMsg(&value); err != nil {
			return err
		}
	}
}

func dialGRPC(to target) (*grpc.ClientConn, error) {
	return grpc.NewClient(to.address, grpc.WithTransportCredentials(credentials.NewTLS(to.tls())), grpc.WithDisableRetry())
}

func openUnaryCalls(to target, streams int) (exchanges []exchange, err error) {
	connection, err := dialGRPC(to)
	for range streams {
		exchanges = append(exchanges, func() error {
			var answer wrapperspb.BytesValue
			err := connection.Invoke(context.Background(), method, wrapperspb.Bytes(message), &answer)
			return check(answer.Value, err)
		})
	}
	return exchanges, err
}

func openGRPCStreams(to target, streams int) (exchanges []exchange, err error) {
	connection, err := dialGRPC(to)
	if err != nil {
		return nil, err
	}
	for range streams {
		stream, err := connection.NewStream(context.Background(), &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, method)
		if err != nil {
			return nil, err
		}
		exchanges = append(exchanges, func() error {
			if err := stream.SendMsg(wrapperspb.Bytes(message)); err != nil {
				return err
			}
			var answer wrapperspb.BytesValue
			err := stream.RecvMsg(&answer)
			return check(answer.Value, err)
		})
	}
	return exchanges, nil
}
