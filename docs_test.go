package varflow_test

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/engine/trace"
)

// read returns the files of the repository with an extension, by their paths.
func read(t *testing.T, extension string) map[string]string {
	files := map[string]string{}
	require.NoError(t, filepath.WalkDir(".", func(path string, _ fs.DirEntry, err error) error {
		if err != nil || filepath.Ext(path) != extension {
			return err
		}
		text, err := os.ReadFile(path)
		files[filepath.ToSlash(path)] = strings.ReplaceAll(string(text), "\r\n", "\n") // as git may check them out on Windows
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

// fenced returns the contents of a page's code blocks in one language.
func fenced(page, language string) []string {
	var blocks []string
	for _, match := range regexp.MustCompile("(?s)```"+language+"\n(.*?)```").FindAllStringSubmatch(page, -1) {
		blocks = append(blocks, match[1])
	}
	return blocks
}

// shownRun is a command of the tutorial, with the output that the page gives for it.
type shownRun struct {
	step   string // a folder of examples/tutorial
	args   []string
	output string
}

// shownRuns returns the commands in a page's console blocks, in order.
func shownRuns(t *testing.T, page string) []shownRun {
	var runs []shownRun
	for _, block := range fenced(page, "console") {
		commands := strings.Split(block, "$ go run ./examples/tutorial/")
		require.Empty(t, commands[0], "a console block begins with the command that runs a step")
		for _, text := range commands[1:] {
			command, output, _ := strings.Cut(text, "\n")
			fields := strings.Fields(command)
			runs = append(runs, shownRun{step: fields[0], args: fields[1:], output: output})
		}
	}
	require.NotEmpty(t, runs)
	return runs
}

// readmeStep is the step of the tutorial that the README shows too.
const readmeStep = "2-order"

func TestTheTutorialShowsEveryProgramWhole(t *testing.T) {
	page, files := read(t, ".md")["docs/tutorial.md"], read(t, ".go")
	runs := shownRuns(t, page)
	var programs []string
	for _, file := range slices.Sorted(maps.Keys(files)) {
		if !strings.HasPrefix(file, "examples/tutorial/") || path.Base(file) == "doc.go" {
			continue
		}
		require.Equal(t, "main.go", path.Base(file), "a reader must be able to paste a step as one file")
		programs = append(programs, files[file])
		runsIt := func(run shownRun) bool { return run.step == path.Base(path.Dir(file)) }
		assert.True(t, slices.ContainsFunc(runs, runsIt), "the page never runs %s", file)
	}
	assert.Equal(t, strings.Join(programs, "\n"), strings.Join(fenced(page, "go"), "\n"))
}

func TestTheTutorialsProgramsPrintWhatItShows(t *testing.T) {
	// The test cache does not see what the go command reads. Reading the sources here makes a change to any of them
	// run this test again.
	read(t, ".go")

	// Leaving the debug information out shortens the linking, which is most of this test's time.
	binaries := t.TempDir()
	build := exec.CommandContext(t.Context(), "go", "build", "-ldflags=-s -w", "-o", binaries, "./examples/tutorial/...")
	output, err := build.CombinedOutput()
	require.NoError(t, err, "%s", output)

	// The commands share a folder, as they do for a reader, so one can resume from the checkpoints of another.
	dir := t.TempDir()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	for _, run := range shownRuns(t, read(t, ".md")["docs/tutorial.md"]) {
		cmd := exec.CommandContext(ctx, filepath.Join(binaries, run.step), run.args...)
		cmd.Dir = dir
		output, err := cmd.CombinedOutput()
		require.NoError(t, err, "%s %v: %s", run.step, run.args, output)
		assert.Equal(t, run.output, string(output), "%s %v", run.step, run.args)
	}

	file, err := os.Open(filepath.Join(dir, "trace.json"))
	require.NoError(t, err)
	traces, err := trace.Read(file)
	require.NoError(t, errors.Join(err, file.Close()))
	require.Len(t, traces, 1)
	assert.Len(t, traces[0].Events, 6)
}

// The test above holds the programs to the page. This one keeps the page from showing a run that resumes wrongly.
func TestTheTutorialResumesToTheWeightsOfAnUnbrokenRun(t *testing.T) {
	runs := shownRuns(t, read(t, ".md")["docs/tutorial.md"])
	resumed, unbroken := runs[len(runs)-2], runs[len(runs)-1]
	weights, ok := strings.CutPrefix(unbroken.output, "began at step 1, ")
	require.True(t, ok, unbroken.output)
	assert.Equal(t, "began at step 11, "+weights, resumed.output)
}

func TestTheREADMEOpensWithAWholeProgramAndItsOutput(t *testing.T) {
	pages := read(t, ".md")
	opening, _, _ := strings.Cut(pages["README.md"], "\n## ")
	assert.Contains(t, fenced(opening, "go"), read(t, ".go")["examples/tutorial/"+readmeStep+"/main.go"])

	runs := shownRuns(t, pages["docs/tutorial.md"])
	i := slices.IndexFunc(runs, func(run shownRun) bool { return run.step == readmeStep })
	require.GreaterOrEqual(t, i, 0)
	assert.Contains(t, words(opening), "prints `"+words(runs[i].output)+"`")
}
