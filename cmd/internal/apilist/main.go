package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"go/importer"
	"go/token"
	"io"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strings"
)

func main() {
	lines, err := listModule(".")
	if err == nil {
		_, err = fmt.Println(strings.Join(lines, "\n"))
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "apilist:", err)
		os.Exit(1)
	}
}

// listModule returns the sorted listing of the module whose root is dir.
func listModule(dir string) ([]string, error) {
	packages, err := goList(dir, "-json=ImportPath,Name,Module,GoFiles", "./...")
	if err != nil {
		return nil, err
	}
	var public []string
	for _, pkg := range packages {
		if pkg.Name != "main" && !isInternal(pkg.ImportPath) && len(pkg.GoFiles) > 0 {
			public = append(public, pkg.ImportPath)
		}
	}
	if len(public) == 0 {
		return nil, fmt.Errorf("found no public package in %s", dir)
	}

	// Only the public packages are compiled, because the programs would take longer and add nothing.
	compiled, err := goList(dir, append([]string{"-json=ImportPath,Export", "-export", "-deps"}, public...)...)
	if err != nil {
		return nil, err
	}
	exportFiles := map[string]string{}
	for _, pkg := range compiled {
		exportFiles[pkg.ImportPath] = pkg.Export
	}
	imports := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) {
		return os.Open(exportFiles[path])
	})

	list := newListing(packages[0].Module.Path, public)
	for _, path := range public {
		pkg, err := imports.Import(path)
		if err != nil {
			return nil, err
		}
		list.addPackage(pkg)
	}
	return slices.Sorted(maps.Keys(list.lines)), nil
}

// A listedPackage holds the fields of the output of go list that this program reads.
type listedPackage struct {
	ImportPath string
	Name       string
	Module     struct{ Path string }
	GoFiles    []string
	Export     string
}

// goList runs go list for one fixed platform, because constants and build tags may differ between platforms.
func goList(dir string, args ...string) ([]listedPackage, error) {
	var stderr bytes.Buffer
	cmd := exec.Command("go", append([]string{"list"}, args...)...)
	cmd.Dir = dir
	cmd.Env = append(os.Environ(), "GOOS=linux", "GOARCH=amd64")
	cmd.Stderr = &stderr
	output, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("go list: %w\n%s", err, &stderr)
	}
	var packages []listedPackage
	for decoder := json.NewDecoder(bytes.NewReader(output)); decoder.More(); {
		var pkg listedPackage
		if err := decoder.Decode(&pkg); err != nil {
			return nil, fmt.Errorf("reading the output of go list: %w", err)
		}
		packages = append(packages, pkg)
	}
	return packages, nil
}

func isInternal(path string) bool {
	return slices.Contains(strings.Split(path, "/"), "internal")
}
