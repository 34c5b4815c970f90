package varflow_test

import (
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// read returns the files of the repository with an extension, by their paths.
func read(t *testing.T, extension string) map[string]string {
	files := map[string]string{}
	require.NoError(t, filepath.WalkDir(".", func(path string, _ fs.DirEntry, err error) error {
		if err != nil || filepath.Ext(path) != extension {
			return err
		}
		text, err := os.ReadFile(path)
		files[filepath.ToSlash(path)] = string(text)
		return err
	}))
	require.NotEmpty(t, files)
	return files
}

func words(text string) string { return strings.Join(strings.Fields(text), " ") }

func TestEveryGoSnippetIsFromCodeThatCompiles(t *testing.T) {
	code := words(strings.Join(slices.Collect(maps.Values(read(t, ".go"))), "\n"))
	snippets := 0
	for page, text := range read(t, ".md") {
		for _, match := range regexp.MustCompile("(?s)```go\\s(.*?)```").FindAllStringSubmatch(text, -1) {
			snippets++
			assert.True(t, strings.Contains(code, words(match[1])), "%s has a snippet that no Go file has:\n%s", page, match[1])
		}
	}
	require.NotZero(t, snippets)
}

func TestEveryLinkHasItsTarget(t *testing.T) {
	pages := read(t, ".md")
	for page, text := range pages {
		text = regexp.MustCompile("(?s)```.*?```").ReplaceAllString(text, "") // a generic call looks like a link
		for _, link := range regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]*))?\)`).FindAllStringSubmatch(text, -1) {
			target := page
			if link[1] != "" {
				target = path.Join(path.Dir(page), link[1])
			}
			_, err := os.Stat(target)
			assert.NoError(t, err, page)
			if heading := strings.ReplaceAll(link[2], "-", "[^a-z]+"); heading != "" {
				assert.True(t, regexp.MustCompile(`(?im)^#+ `+heading+`\r?$`).MatchString(pages[target]), "%s links to %s", page, link[0])
			}
		}
	}
}

func TestTheSettingsPageHasEveryVariable(t *testing.T) {
	page := read(t, ".md")["docs/settings.md"]
	// The launcher and the conformance kit pass these to their own children.
	private := []string{"VARFLOW_REAPER", "VARFLOW_TEST_CASE", "VARFLOW_TEST_NAME"}
	for file, text := range read(t, ".go") {
		for _, name := range regexp.MustCompile(`\b(?:VARFLOW|HOROVOD)_[A-Z_]+`).FindAllString(text, -1) {
			if !strings.HasSuffix(file, "_test.go") && !slices.Contains(private, name) {
				assert.True(t, strings.Contains(page, "`"+name+"`"), "%s has %s", file, name)
			}
		}
	}
}

func TestEveryPackageHasADocAndEveryPublicOneAnExample(t *testing.T) {
	files := read(t, ".go")
	examples := map[string]bool{}
	for file, text := range files {
		if strings.Contains(text, "\nfunc Example") && strings.Contains(text, "utput:") {
			examples[path.Dir(file)] = true
		}
	}
	for file, text := range files {
		dir := path.Dir(file)
		assert.NotEmpty(t, files[path.Join(dir, "doc.go")], dir)
		if path.Base(file) == "doc.go" && strings.HasPrefix(text, "// Package") && !strings.Contains(dir, "internal") {
			assert.True(t, examples[dir], "%s has no Example that runs", dir)
		}
	}
}
