// Bench runs batch beside its peers on the same work, and prints Markdown tables
// of how fast each is and how each behaves when an item fails.
package main

import (
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"regexp"
	"runtime"
	"strings"
	"time"
)

func main() {
	rounds := flag.Int("rounds", 31, "samples of each rival; the median counts")
	sample := flag.Duration("sample", 40*time.Millisecond, "least time that a sample takes")
	only := flag.String("only", "", "time only the work whose name matches this `regexp`, and skip the other tables")
	flag.Parse()
	log.SetFlags(0)

	if trial := os.Getenv(trialVariable); trial != "" {
		fmt.Print(runTrial(trial))
		return
	}
	match, err := regexp.Compile(*only)
	if err != nil {
		log.Fatal("-only: ", err)
	}
	if *rounds < 1 {
		log.Fatal("-rounds must be at least 1")
	}
	var chosen []workload
	for _, w := range workloads() {
		if match.MatchString(w.name) {
			chosen = append(chosen, w)
		}
	}
	if len(chosen) == 0 {
		log.Fatalf("-only: no work matches %q", *only)
	}

	fmt.Printf("%s, %s/%s, %d cores, %d rounds\n", runtime.Version(), runtime.GOOS, runtime.GOARCH, runtime.GOMAXPROCS(0), *rounds)
	if err := printSpeed(chosen, *rounds, *sample); err != nil {
		log.Fatal(err)
	}
	if *only == "" {
		if err := errors.Join(printBacklogs(*rounds), printWalk(*rounds), printSnapshots(*rounds), printBehaviour()); err != nil {
			log.Fatal(err)
		}
	}
}

func printHeader(title string, columns ...string) {
	fmt.Printf("\n## %s\n\n", title)
	printRow(columns...)
	fmt.Println(strings.Repeat("|---", len(columns)) + "|")
}

func printRow(cells ...string) { fmt.Println("|", strings.Join(cells, " | "), "|") }
