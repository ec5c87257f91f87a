// Package manual checks the examples of the three public packages.
package manual

import (
	"go/ast"
	"go/doc"
	"go/parser"
	"go/token"
	"path/filepath"
	"testing"
)

func TestEveryFunctionHasAnExampleThatIsCheckedAndRunsAlone(t *testing.T) {
	for _, dir := range []string{".", "queue", "stream"} {
		p := readPackage(t, filepath.Join("..", "..", dir))
		functions, examples := p.Funcs, p.Examples
		for _, typ := range p.Types {
			functions = append(append(functions, typ.Funcs...), typ.Methods...)
			examples = append(examples, typ.Examples...)
		}
		for _, f := range functions {
			// Error and Unwrap are there for fmt and errors to call.
			if len(f.Examples) == 0 && f.Name != "Error" && f.Name != "Unwrap" {
				t.Errorf("%s: %s %s has no example", p.Name, f.Recv, f.Name)
			}
			examples = append(examples, f.Examples...)
		}
		for _, e := range examples {
			if e.Output == "" {
				t.Errorf("%s: Example%s has no output to check", p.Name, e.Name)
			}
			if e.Play == nil {
				t.Errorf("%s: Example%s cannot be run from a documentation site", p.Name, e.Name)
			}
		}
	}
}

func readPackage(t *testing.T, dir string) *doc.Package {
	paths, _ := filepath.Glob(filepath.Join(dir, "*.go"))
	fset := token.NewFileSet()
	var files []*ast.File
	for _, path := range paths {
		file, err := parser.ParseFile(fset, path, nil, parser.ParseComments)
		if err != nil {
			t.Fatal(err)
		}
		files = append(files, file)
	}
	p, err := doc.NewFromFiles(fset, files, dir)
	if err != nil || len(p.Funcs) == 0 {
		t.Fatalf("no functions in %s: %v", dir, err)
	}
	return p
}
