module github.com/batch/batch/bench

go 1.26.0

require github.com/batch/batch v0.0.0

require golang.org/x/time v0.16.0 // indirect

replace github.com/batch/batch => ../
