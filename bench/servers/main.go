//go:build unix

// Servers measures the adaptive limit against real nginx, HAProxy, net/http and PostgreSQL servers,
// beside fixed limits. It starts each on loopback from a temporary folder, and stops it.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/batch/batch/queue"
)

var (
	only    = flag.String("only", "", "run only the cases whose name contains this")
	length  = flag.Duration("time", 10*time.Second, "length of each run")
	runs    = flag.Int("runs", 3, "runs of the adaptive limit, of which the lowest rate and the most refusals count")
	verbose = flag.Bool("v", false, "log every run")
)

// guess is the limit of someone who does not know the server, and the usual ceiling.
const guess = 256

// enoughAttempts is the most that any item may need, so that the retries which the doc advises lose none.
const enoughAttempts = 12

// A setup is a server that is configured in one way.
type setup struct {
	name    string
	start   func(context.Context, *sandbox) (request, error)
	fixed   []int // the limits around the best one; the guess is tried too
	ceiling int
	goal    score   // the least share of the best fixed limit's rate, and the most refusals
	chance  float64 // the share that is refused at any load, which is left out of the refusals
}

var (
	usualGoal  = score{rate: 0.85, refused: 0.15}
	strictGoal = score{rate: 0.85, refused: 0.2} // for a server that gives no warning
	hangGoal   = score{rate: 0.6, refused: 0.05} // each try above the capacity costs a whole timeout
)

var setups = []setup{
	{"nginx, `limit_conn` 24", nginx("limit_conn conns 24;", 0), []int{24, 28, 48}, guess, usualGoal, 0},
	{"nginx, `limit_req` 400/s", nginx("limit_req zone=reqs;", 0), []int{16, 32, 64}, guess, strictGoal, 0},
	{"nginx, the same with `burst=20 nodelay`", nginx("limit_req zone=reqs burst=20 nodelay;", 0), []int{20, 24, 48}, guess, usualGoal, 0},
	{"nginx, the same with `burst=100`", nginx("limit_req zone=reqs burst=100;", 0), []int{24, 48, 96}, guess, usualGoal, 0},
	{"nginx, 35% cache hits, ceiling 32", nginx("", 0.35), []int{32}, 32, usualGoal, 0},
	{"nginx, 35% cache hits, `limit_conn` 24", nginx("limit_conn conns 24;", 0.35), []int{24, 28, 48}, guess, usualGoal, 0},
	{"nginx, 30% refused by chance, ceiling 50", nginx("if ($unlucky) { return 503; }", 0), []int{50}, 50, usualGoal, 0.3},
	{"HAProxy, `maxconn` 24, `timeout queue` 100 ms", haproxy("default-server maxconn 24"), []int{24, 32, 48}, guess, usualGoal, 0},
	{"HAProxy, a quota of 400 for each second", haproxy(quota), []int{20, 24, 48}, guess, strictGoal, 0},
	{"net/http behind `rate.NewLimiter(300, 5)`", tokenBucket, []int{16, 24, 48}, guess, usualGoal, 0},
	{"net/http that hangs above 24 at once", hanging, []int{16, 20, 24}, guess, hangGoal, 0},
	{"PostgreSQL, a role with 12 connections", connectionLimit, []int{12, 14, 24}, guess, usualGoal, 0},
	{"PostgreSQL, 4 hot rows", hotRows, []int{16, 32, 64}, guess, usualGoal, 0},
}

func main() {
	log.SetFlags(0)
	if flag.Parse(); *runs < 1 || *length <= 0 {
		log.Fatal("-runs and -time must be above 0")
	}
	chosen := slices.DeleteFunc(setups, func(s setup) bool { return !strings.Contains(s.name, *only) })
	if len(chosen) == 0 {
		log.Fatalf("no case has %q in its name", *only)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	fmt.Println("| Server | Best fixed limit | Its successes a second | Adaptive: share | Refused | Most attempts | Fixed", fmt.Sprint(guess, ": share"), "| Refused | Goal |")
	fmt.Println("|---|---|---|---|---|---|---|---|---|")
	var failures error
	for _, s := range chosen {
		if err := s.compare(ctx); err != nil && ctx.Err() == nil {
			failures = errors.Join(failures, fmt.Errorf("%s: %w", s.name, err))
		}
	}
	if err := errors.Join(failures, ctx.Err()); err != nil {
		log.Fatal(err)
	}
}

// compare starts the server, runs each limit against it, and prints a row of the table.
func (s setup) compare(ctx context.Context) error {
	box, err := newSandbox(ctx)
	if err != nil {
		return err
	}
	defer box.close()
	send, err := s.start(ctx, box)
	if err != nil {
		return err
	}

	var queues []*queue.Queue
	for _, limit := range slices.Concat(s.fixed, []int{guess}) {
		queues = append(queues, queue.New(limit))
	}
	for range *runs {
		queues = append(queues, queue.New(s.ceiling).WithAdaptiveLimit(isRefusal))
	}
	var scores []score
	for _, q := range queues {
		got, err := measure(ctx, q, send, *length)
		if err != nil {
			return err
		}
		got.refused = max(got.refused-s.chance, 0) / (1 - s.chance)
		if scores = append(scores, got); *verbose {
			log.Printf("%s: limit %.0f, %.0f/s, %.0f%% refused", s.name, got.limit, got.rate, 100*got.refused)
		}
	}

	fixed, adaptive := scores[:len(s.fixed)+1], scores[len(s.fixed)+1:]
	guessed := fixed[len(s.fixed)]
	if s.ceiling < guess {
		fixed = fixed[:len(s.fixed)] // the adaptive limit may not go that high either
	}
	byRate := func(a, b score) int { return cmp.Compare(a.rate, b.rate) }
	best, ours := slices.MaxFunc(fixed, byRate), slices.MinFunc(adaptive, byRate)
	for _, run := range adaptive {
		ours.refused, ours.attempts = max(ours.refused, run.refused), max(ours.attempts, run.attempts)
	}
	verdict := "met"
	if !(ours.rate/best.rate >= s.goal.rate && ours.refused <= s.goal.refused && ours.attempts <= enoughAttempts) {
		verdict = "**missed**"
	}
	fmt.Printf("| %s | %.0f | %.0f | **%.2f** | %.0f%% | %d | %.2f | %.0f%% | %s |\n", s.name, best.limit, best.rate,
		ours.rate/best.rate, 100*ours.refused, ours.attempts, guessed.rate/best.rate, 100*guessed.refused, verdict)
	return nil
}
