// Package fault builds and inspects errors for queue and stream, by the rules of
// package batch. It is a copy of part of batch's errors.go, because batch exports
// none of it and its three files must compile alone.
package fault

import (
	"reflect"

	"github.com/batch/batch"
)

// knownPanic returns the first panic in e, if e has been searched already. The
// answer is in unexported fields, since a method would become part of the API.
func knownPanic(e *batch.Error) (p *batch.PanicError, known bool) {
	fields := reflect.ValueOf(e).Elem()
	p = (*batch.PanicError)(fields.FieldByName("firstPanic").UnsafePointer())
	return p, fields.FieldByName("searched").Bool()
}

// Is is errors.Is, except that no error can make it crash or hang.
func Is(err, target error) (found bool) {
	walk(err, func(err error) []error {
		if found = found || is(err, target); found {
			return nil
		}
		return unwrap(err)
	})
	return found
}
