package fault

import "github.com/batch/batch"

// Is is errors.Is, by way of Search.
func Is(err, target error) (found bool) {
	Search(err, func(err error) bool {
		if _, ok := err.(masked); ok {
			return !isAnswer(target)
		}
		e, ok := err.(interface{ Is(error) bool })
		found = found || err == target || ok && e.Is(target)
		return !found
	})
	return found
}

// Search calls visit on err, and on the errors inside each one for which visit returns
// true. No error can make it crash or hang: a panic ends only its own branch, and the
// search has a bound.
func Search(err error, visit func(error) (lookInside bool)) {
	const maxErrors = 100_000
	found := append(make([]error, 0, 8), err)
	for i := 0; i < len(found); i++ {
		func() {
			defer func() { _ = recover() }()
			if found[i] != nil && visit(found[i]) {
				inside := unwrap(found[i])
				found = append(found, inside[:min(len(inside), maxErrors-len(found))]...)
			}
		}()
	}
}

// unwrap returns the errors inside err. The Error of a run stands for its panic and its Cause.
func unwrap(err error) (inside []error) {
	if e, ok := err.(*batch.Error); ok && isOfARun(*e) {
		if p := e.Panic(); p != nil {
			return []error{p, e.Cause}
		}
		return []error{e.Cause}
	}
	if e, ok := err.(masked); ok {
		return []error{e.Unmask()}
	}
	// Some joins show what they hold only through As.
	var p *batch.PanicError
	if e, ok := err.(interface{ As(any) bool }); ok && e.As(&p) {
		inside = []error{p}
	}
	switch e := err.(type) {
	case interface{ WrappedErrors() []error }: // a join of hashicorp/go-multierror
		return e.WrappedErrors()
	case interface{ Errors() []error }: // a join of uber-go/multierr
		return e.Errors()
	case interface{ Unwrap() error }:
		return append(inside, e.Unwrap())
	case interface{ Unwrap() []error }:
		return e.Unwrap()
	}
	return inside
}

// isOfARun says whether a run has started the first item of e. In an Error that was
// built by hand, every item but the Failures is one that never ran.
func isOfARun(e batch.Error) bool {
	e.Failures = nil
	return batch.ErrorAt(&e, 0) != batch.ErrNotStarted
}
