package kube

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net"
	"net/http"
	"testing"
	"time"
)

// Request is one request on a connection of its own.
type Request struct {
	// Address is host:port.
	Address            string
	Method, Host, Path string
	// Trust makes it HTTPS.
	Trust *Authority
}

// Answer is a response that has been read whole.
type Answer struct {
	Status      int
	Header      http.Header
	Body        string
	Certificate *x509.Certificate
}

// Send sends the request once.
func (r Request) Send() (Answer, error) {
	transport := &http.Transport{
		DisableKeepAlives: true,
		DialContext: func(ctx context.Context, network, _ string) (net.Conn, error) {
			return (&net.Dialer{Timeout: time.Second}).DialContext(ctx, network, r.Address)
		},
	}
	scheme := "http://"
	if r.Trust != nil {
		scheme, transport.TLSClientConfig = "https://", &tls.Config{RootCAs: r.Trust.Pool()}
	}
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, r.Method, scheme+cmp.Or(r.Host, r.Address)+r.Path, nil)
	if err != nil {
		return Answer{}, err
	}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return Answer{}, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	answer := Answer{Status: response.StatusCode, Header: response.Header, Body: string(body)}
	if response.TLS != nil {
		answer.Certificate = response.TLS.PeerCertificates[0]
	}
	return answer, err
}

// Expect sends the request, and complains of any other status.
func (r Request) Expect(status int) (Answer, error) {
	answer, err := r.Send()
	if err == nil && answer.Status != status {
		err = fmt.Errorf("%s%s at %s answered %d, not %d: %s", r.Host, r.Path, r.Address, answer.Status, status, answer.Body)
	}
	return answer, err
}

// Await repeats the request until it gets a status.
func (r Request) Await(t testing.TB, status int) (answer Answer) {
	t.Helper()
	Eventually(t, fmt.Sprint("status ", status), func() (err error) {
		answer, err = r.Expect(status)
		return err
	})
	return answer
}

// AwaitCertificate repeats the request until it is served under a certificate.
func (r Request) AwaitCertificate(t testing.TB, want KeyPair) {
	t.Helper()
	Eventually(t, "the certificate to be served", func() error {
		answer, err := r.Expect(http.StatusOK)
		if err == nil && !answer.Certificate.Equal(want.Leaf) {
			err = fmt.Errorf("%s serves serial number %v", r.Address, answer.Certificate.SerialNumber)
		}
		return err
	})
}
