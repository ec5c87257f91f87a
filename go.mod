module github.com/batch/batch

go 1.25
