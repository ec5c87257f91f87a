// Package manual checks the examples of the three public packages.
package manual

import (
	"bytes"
	"go/ast"
	"go/build"
	"go/doc"
	"go/format"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strings"
	"testing"
)

const module = "github.com/batch/batch"

var dirs = []string{".", "queue", "stream"}

func TestEveryExampleHasAnOutputToCheck(t *testing.T) {
	for name, e := range readExamples(t, token.NewFileSet()) {
		if e.Output == "" {
			t.Errorf("%s has no output to check", name)
		}
	}
}

// A documentation site drops the comments inside an example's helpers, unless the
// example has a file to itself.
func TestAnExampleWithHelpersHasAFileOfItsOwn(t *testing.T) {
	for name, e := range readExamples(t, token.NewFileSet()) {
		const importsAndMain = 2
		if _, wholeFile := e.Code.(*ast.File); !wholeFile && (e.Play == nil || len(e.Play.Decls) > importsAndMain) {
			t.Errorf("%s needs its helpers in a file with no other example, and no test", name)
		}
	}
}

func TestExamplesCompileWhenPastedAndUseEveryFunction(t *testing.T) {
	fset := token.NewFileSet()
	config := types.Config{Importer: newImporter(t, fset)}
	used := map[string]bool{}
	for name, e := range readExamples(t, fset) {
		if e.Play == nil {
			t.Errorf("%s is not a whole program", name)
			continue
		}
		info := types.Info{Uses: map[*ast.Ident]types.Object{}}
		if _, err := config.Check("main", fset, []*ast.File{paste(t, fset, e)}, &info); err != nil {
			t.Errorf("%s does not compile when pasted: %v", name, err)
		}
		for _, object := range info.Uses {
			if f, ok := object.(*types.Func); ok {
				used[f.Origin().FullName()] = true
			}
		}
	}

	for _, dir := range dirs {
		p, err := config.Importer.Import(path.Join(module, dir))
		if err != nil {
			t.Fatal(err)
		}
		for _, f := range exportedFunctions(p) {
			// Error and Unwrap are there for fmt and errors to call.
			if !used[f.FullName()] && f.Name() != "Error" && f.Name() != "Unwrap" {
				t.Errorf("no example uses %s", f.FullName())
			}
		}
	}
}

// readExamples returns the examples of all three packages, by folder and name.
func readExamples(t *testing.T, fset *token.FileSet) map[string]*doc.Example {
	examples := map[string]*doc.Example{}
	for _, dir := range dirs {
		before := len(examples)
		files, _ := filepath.Glob(filepath.Join("..", "..", dir, "*_test.go"))
		for _, name := range files {
			if match, err := build.Default.MatchFile(filepath.Split(name)); err == nil && !match {
				continue // it is for another operating system
			}
			file, err := parser.ParseFile(fset, name, nil, parser.ParseComments)
			if err != nil {
				t.Fatal(err)
			}
			for _, e := range doc.Examples(file) {
				examples[path.Join(dir, "Example"+e.Name)] = e
			}
		}
		if len(examples) == before {
			t.Fatalf("no examples in %s", dir)
		}
	}
	return examples
}

// paste prints the program that a documentation site shows for e, and parses that.
func paste(t *testing.T, fset *token.FileSet, e *doc.Example) *ast.File {
	var text bytes.Buffer
	if err := format.Node(&text, fset, e.Play); err != nil {
		t.Fatal(err)
	}
	file, err := parser.ParseFile(fset, "main.go", &text, 0)
	if err != nil {
		t.Fatal(err)
	}
	return file
}

// newImporter returns an importer of what the go command has compiled. To check
// net/http from its source would take many seconds. Like the go command of someone
// who pastes an example, it refuses internal packages.
func newImporter(t *testing.T, fset *token.FileSet) types.Importer {
	list := exec.Command("go", "list", "-export", "-deps", "-f", "{{.ImportPath}} {{.Export}}")
	for _, e := range readExamples(t, fset) {
		if e.Play != nil {
			ast.Inspect(e.Play, func(n ast.Node) bool {
				if spec, ok := n.(*ast.ImportSpec); ok {
					list.Args = append(list.Args, strings.Trim(spec.Path.Value, `"`))
				}
				return true
			})
		}
	}
	list.Stderr = t.Output()
	out, err := list.Output()
	if err != nil {
		t.Fatal(err)
	}
	compiled := map[string]string{}
	for line := range strings.Lines(string(out)) {
		if name, file, _ := strings.Cut(strings.TrimSpace(line), " "); !strings.Contains(name, "/internal/") {
			compiled[name] = file
		}
	}
	return importer.ForCompiler(fset, "gc", func(name string) (io.ReadCloser, error) { return os.Open(compiled[name]) })
}

// exportedFunctions returns the functions and methods that a user of p can call.
func exportedFunctions(p *types.Package) (functions []*types.Func) {
	for _, name := range p.Scope().Names() {
		if !token.IsExported(name) {
			continue
		}
		switch object := p.Scope().Lookup(name).(type) {
		case *types.Func:
			functions = append(functions, object)
		case *types.TypeName:
			if named, ok := object.Type().(*types.Named); ok {
				for method := range named.Methods() {
					if method.Exported() {
						functions = append(functions, method)
					}
				}
			}
		}
	}
	return functions
}
