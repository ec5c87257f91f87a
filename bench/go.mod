module github.com/batch/batch/bench

go 1.26.0

require (
	github.com/alitto/pond/v2 v2.7.1
	github.com/bradenaw/juniper v0.15.3
	github.com/destel/rill v0.9.0
	github.com/batch/batch v0.0.0
	github.com/sourcegraph/conc v0.3.0
	golang.org/x/sync v0.25.0
	golang.org/x/time v0.16.0
)

require (
	go.uber.org/atomic v1.7.0 // indirect
	go.uber.org/multierr v1.9.0 // indirect
	golang.org/x/exp v0.0.0-20231006140011-7918f672742d // indirect
)

replace github.com/batch/batch => ../
