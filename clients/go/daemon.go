// This file finds the daemon, starts the per-user one if need be, and dials it.

package chidori

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"math"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"
)

// A daemon is the address and token of a daemon that the user named, or else of the per-user one. Only the per-user
// daemon is ever started. The address may be a list, separated by commas, of daemons that share a store.
type daemon struct {
	home, address, token string
	isNamed              bool
	starting             sync.Mutex
}

func findDaemon(ctx context.Context, address, token string) (*daemon, error) {
	d := &daemon{
		home:    defaultHome(),
		address: strings.Join(splitAddresses(cmp.Or(address, os.Getenv("CHIDORI_ADDR"))), ","),
		token:   strings.TrimSpace(cmp.Or(token, os.Getenv("CHIDORI_TOKEN"))),
	}
	if strings.ContainsFunc(d.token, func(r rune) bool { return r < ' ' || r > '~' }) {
		return nil, newError(ErrUnavailable, "CHIDORI_TOKEN is no token; copy the one that `chidorictl token create` printed")
	}
	if d.isNamed = d.address != ""; !d.isNamed {
		if err := d.start(ctx); err != nil {
			return nil, err
		}
		d.address = d.announced()
	}
	return d, nil
}

func splitAddresses(list string) (addresses []string) {
	for address := range strings.SplitSeq(list, ",") {
		if address = strings.TrimSpace(address); address != "" {
			addresses = append(addresses, address)
		}
	}
	return addresses
}

// currentToken returns the token that the user gave, or else the per-user daemon's own. That one is read each time,
// because it exists only once the daemon has started.
func (d *daemon) currentToken() string {
	// The per-user daemon's token is never sent to another daemon.
	if d.token != "" || d.address != d.announced() {
		return d.token
	}
	own, _ := os.ReadFile(filepath.Join(d.home, "operator.token")) // Without it, the daemon says what is missing.
	return string(bytes.TrimSpace(own))
}

func defaultHome() string {
	user, _ := os.UserHomeDir()
	home := os.Getenv("CHIDORI_HOME")
	if rest, ok := strings.CutPrefix(home, "~/"); ok {
		return filepath.Join(user, rest)
	}
	return cmp.Or(home, filepath.Join(cmp.Or(os.Getenv("XDG_STATE_HOME"), filepath.Join(user, ".local/state")), "chidori"))
}

// announced returns the address in the per-user daemon's daemon.json, or "". A clean stop removes that file, and a
// crash does not.
func (d *daemon) announced() string {
	var announcement struct{ Address string }
	data, err := os.ReadFile(filepath.Join(d.home, "daemon.json"))
	if err != nil || json.Unmarshal(data, &announcement) != nil {
		return ""
	}
	return announcement.Address
}

// start has chidorictl start the per-user daemon, unless it is listening already.
func (d *daemon) start(ctx context.Context) error {
	d.starting.Lock()
	defer d.starting.Unlock()
	if address := d.announced(); address != "" {
		if probe, err := net.Dial("unix", strings.TrimPrefix(address, "unix://")); err == nil {
			return probe.Close()
		}
	}
	if _, err := exec.LookPath("chidorictl"); err != nil {
		return newError(ErrUnavailable, "no daemon is running, and chidorictl is not on PATH; run `chidorictl daemon start`, or set CHIDORI_ADDR")
	}
	if printed, err := exec.CommandContext(ctx, "chidorictl", "daemon", "start").CombinedOutput(); err != nil {
		return newError(ErrUnavailable, "%s", cmp.Or(strings.TrimPrefix(string(bytes.TrimSpace(printed)), "error: "), err.Error()))
	}
	return nil
}

// restartIfCrashed starts the per-user daemon again if it crashed, but not if someone stopped it.
func (d *daemon) restartIfCrashed(ctx context.Context) {
	if !d.isNamed && d.announced() != "" {
		_ = d.start(ctx) // If this fails, the caller's retries run out and it reports that.
	}
}

// A connection leads to one daemon, or to the active one of several.
type connection interface {
	grpc.ClientConnInterface
	Close() error
}

func (d *daemon) connect() (connection, error) {
	if addresses := splitAddresses(d.address); len(addresses) > 1 {
		return follow(addresses)
	}
	return dial(d.address)
}

func dial(address string) (*grpc.ClientConn, error) {
	security, err := securityFor(address)
	if err != nil {
		return nil, err
	}
	// A restarted daemon is back within a second; gRPC's own backoff would wait far longer.
	pause := backoff.Config{BaseDelay: 100 * time.Millisecond, Multiplier: 1, MaxDelay: 100 * time.Millisecond}
	options := []grpc.DialOption{
		grpc.WithTransportCredentials(security),
		grpc.WithNoProxy(),
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: pause, MinConnectTimeout: 5 * time.Second}),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(math.MaxInt32)),
	}
	if !strings.HasPrefix(address, "unix:") {
		// A daemon that is frozen, or whose machine is gone, closes no connection. A load balancer may have another by
		// now. gRPC allows no shorter time than this.
		options = append(options, grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 10 * time.Second, Timeout: 3 * time.Second}))
	}
	conn, err := grpc.NewClient(strings.TrimPrefix(address, "tls://"), options...)
	if err != nil {
		return nil, newError(ErrUnavailable, "%q is no daemon's address: %v", address, err)
	}
	return conn, nil
}

// securityFor chooses TLS, except for a Unix socket or a loopback address.
func securityFor(address string) (credentials.TransportCredentials, error) {
	host, _, _ := net.SplitHostPort(address)
	if strings.HasPrefix(address, "unix:") || host == "localhost" || net.ParseIP(host).IsLoopback() {
		return insecure.NewCredentials(), nil
	}
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if path := os.Getenv("CHIDORI_CA"); path != "" {
		roots, err := os.ReadFile(path)
		if err != nil {
			return nil, newError(ErrUnavailable, "cannot read CHIDORI_CA: %v", err)
		}
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(roots) {
			return nil, newError(ErrUnavailable, "CHIDORI_CA, %s, holds no certificate in PEM", path)
		}
	}
	return credentials.NewTLS(config), nil
}
