// Package sim measures the queue against simulated back ends, on a fake clock. That
// clock exists only in tests, so the package is all tests. They check its figures, and
// with -report they also run the peers, print tables and draw the chart.
package sim
