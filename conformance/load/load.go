package load

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"propylon.dev/conformance/backend/reply"
)

// pace gives the three senders of a protocol 24 requests a second between them.
const pace = 125 * time.Millisecond

// Target is a host that the requests go to in turn. One certificate must cover all targets.
type Target struct {
	Host string
	// Check complains of an answer that this host must never give.
	Check func(http.Header, reply.Reply) error
}

// Plan says what to send.
type Plan struct {
	Gateway Gateway
	Ledger  *Ledger
	Targets []Target
	Streams []Stream
}

// Load is a Plan that is running.
type Load struct {
	Plan
	stop    context.CancelFunc
	running sync.WaitGroup
	clients []*client
	// sent counts requests and attempts to open a stream.
	sent, streamsOpen atomic.Int64

	mutex    sync.Mutex
	posts    map[string]bool // by id: whether it succeeded
	failures []failure
	slowest  time.Duration
	streams  int
	ends     []StreamEnd
}

type failure struct {
	at time.Time
	// post is the id of a POST.
	post string
	err  error
}

// Start sends in each protocol on two lasting connections (from HTTP/2 on, two streams of one), and on
// a new connection for each request.
func Start(plan Plan) *Load {
	ctx, stop := context.WithCancel(context.Background())
	l := &Load{Plan: plan, stop: stop, posts: map[string]bool{}}
	for index, protocol := range plan.Gateway.protocols() {
		newClient := func() *client { return &client{gateway: plan.Gateway, protocol: protocol} }
		first, second, fleeting := newClient(), newClient(), newClient()
		if protocol.multiplexes() {
			second = first
		}
		for place, each := range []*client{first, second, fleeting} {
			l.clients = append(l.clients, each)
			l.running.Go(func() { l.keepSending(ctx, each, 3*index+place, each == fleeting) })
		}
	}
	for _, stream := range plan.Streams {
		l.running.Go(func() { l.keepOpen(ctx, stream) })
	}
	return l
}

// Sent counts the requests so far.
func (l *Load) Sent() int {
	return int(l.sent.Load())
}

// Steady complains unless every stream is open.
func (l *Load) Steady() error {
	if open := int(l.streamsOpen.Load()); open < len(l.Streams) {
		return fmt.Errorf("%d of %d streams are open", open, len(l.Streams))
	}
	return nil
}

func (l *Load) keepSending(ctx context.Context, client *client, sender int, reconnect bool) {
	time.Sleep(pace * time.Duration(sender) / time.Duration(3*len(l.Gateway.protocols())))
	ticks := time.Tick(pace)
	for turn := sender; ctx.Err() == nil; turn++ {
		// Two turns to a target, so that each gets GETs and POSTs alike.
		target, id := l.Targets[turn/2%len(l.Targets)], ""
		if turn%2 == 0 {
			id = rand.Text()
		}
		l.sent.Add(1)
		began := time.Now()
		err := exchange(client, target, id)
		l.noteDuration(time.Since(began))
		if reconnect {
			client.close()
		}
		l.note(id, fmt.Sprintf("%s to %s", client.protocol, target.Host), err)
		<-ticks
	}
}

func (l *Load) noteDuration(took time.Duration) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.slowest = max(l.slowest, took)
}

func (l *Load) note(post, what string, err error) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	if post != "" {
		l.posts[post] = err == nil
		what = "POST in " + what
	}
	if err != nil {
		l.failures = append(l.failures, failure{time.Now(), post, fmt.Errorf("%s: %w", what, err)})
	}
}

// exchange sends a POST with an id, or a GET if there is none.
func exchange(client *client, target Target, id string) error {
	response, body, err := client.send(func(ctx context.Context, scheme string) *http.Request {
		method := http.MethodGet
		if id != "" {
			method = http.MethodPost
		}
		request, _ := http.NewRequestWithContext(ctx, method, scheme+"://"+target.Host+"/", strings.NewReader(id))
		request.Header.Set("X-Id", id)
		return request
	})
	if err != nil {
		return err
	}
	var answer reply.Reply
	if response.StatusCode != http.StatusOK || json.Unmarshal(body, &answer) != nil || answer.Echo != id {
		return fmt.Errorf("%s: %q", response.Status, body)
	}
	return target.Check(response.Header, answer)
}
