package main

import (
	"fmt"
	"io"
	"net/http"
	"strconv"
	"testing"
)

func TestSwitchingProtocolsFailsAtOnce(t *testing.T) {
	for _, headers := range []string{"", "Connection: Upgrade\r\nUpgrade: websocket\r\n"} {
		inEachMode(t, func(t *testing.T, mode string) {
			url := listen(t, func(w http.ResponseWriter, _ *http.Request) {
				conn, _, err := http.NewResponseController(w).Hijack()
				if err != nil {
					t.Error(err)
					return
				}
				defer conn.Close()
				io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\n"+headers+"\r\n")
				io.Copy(io.Discard, conn) // until the demo hangs up
			})
			start(t, mode, "-timeout", "0", url).expect(t, 1, ".*  failed: 101 Switching Protocols\n", "fetch: .*\n")
		})
	}
}

// expectStatuses fetches a URL for each status, and matches each line against a
// pattern in which %d stands for that status. A 1xx is followed by a 200.
func expectStatuses(t *testing.T, statuses []int, exit int, line string) {
	url := listen(t, func(w http.ResponseWriter, r *http.Request) {
		status, _ := strconv.Atoi(r.URL.Path[1:])
		w.WriteHeader(status)
	})
	inEachMode(t, func(t *testing.T, mode string) {
		args, stdout, stderr := []string{mode, "-keep-going", "-retries", "1"}, "", ""
		for _, status := range statuses {
			args = append(args, fmt.Sprint(url, "/", status))
			stdout += fmt.Sprintf(line, status) + "\n"
		}
		if exit != 0 {
			stderr = "fetch: .*\n"
		}
		start(t, args...).expect(t, exit, stdout, stderr)
	})
}

func TestOnlyA2xxIsFetched(t *testing.T) {
	expectStatuses(t, []int{100, 103, 200, 203, 204, 299}, 0, `.*/%d  2\d\d .*, 0 bytes`)
	expectStatuses(t, []int{300, 301, 302, 303, 304, 305, 307, 308, 399}, 1, `.*  failed: %d [^(\n]*`)
}

func TestOnlyATemporaryStatusIsRetried(t *testing.T) {
	expectStatuses(t, []int{408, 429, 500, 502, 503, 504, 599}, 1, `.*  failed: %d .* \(retries: 1\)`)
	expectStatuses(t, []int{400, 404, 499, 501, 505, 506, 507, 508, 510, 511}, 1, `.*  failed: %d [^(\n]*`)
}
