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

// unwrap returns the errors inside err. A batch.Error stands for its panic and its Cause.
func unwrap(err error) []error {
	switch e := err.(type) {
	case *batch.Error:
		if p := e.Panic(); p != nil {
			return []error{p, e.Cause}
		}
		return []error{e.Cause}
	case masked:
		return []error{e.Unmask()}
	case interface{ Unwrap() error }:
		return []error{e.Unwrap()}
	case interface{ Unwrap() []error }:
		return e.Unwrap()
	}
	return nil
}
