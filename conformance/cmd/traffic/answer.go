package main

import (
	"bytes"
	"crypto/tls"
	"fmt"
)

// check complains unless an exchange succeeded, and brought the message.
func check(answer []byte, err error) error {
	if err == nil && !bytes.Equal(answer, message) {
		return fmt.Errorf("the answer is %q", answer)
	}
	return err
}

// tls has the key exchange that h2load is given. The benchmark's certificate signs itself.
func (to target) tls() *tls.Config {
	return &tls.Config{ServerName: to.host, InsecureSkipVerify: true, CurvePreferences: []tls.CurveID{tls.X25519}}
}
