package opencl_test

import (
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/device/opencl"
)

func TestALibraryThatIsMissingOrWrongSaysSo(t *testing.T) {
	assert.ErrorContains(t, opencl.LoadFile("libNoOpenCL.so.1"), "the OpenCL library does not load: install it")
	assert.ErrorContains(t, opencl.LoadFile("libc.so.6"), "libc.so.6 is not a library of OpenCL 1.2 or later")
}

func TestTheNamesAndNumbersAreThoseOfTheHeader(t *testing.T) {
	header, err := os.ReadFile("/usr/include/CL/cl.h")
	if err != nil && os.Getenv("VARFLOW_TEST_OPENCL") == "" {
		t.Skip(err)
	}
	require.NoError(t, err)
	for _, name := range opencl.FunctionNames() {
		assert.True(t, strings.Contains(string(header), "\n"+name+"("), name)
	}

	// This one is in cl_ext.h.
	defined := map[string]string{"CLPLATFORMNOTFOUNDKHR": "-1001"}
	for _, match := range regexp.MustCompile(`(?m)^#define (CL_\w+) +\(?([-\w <]+?)\)? *$`).FindAllStringSubmatch(string(header), -1) {
		defined[strings.ReplaceAll(match[1], "_", "")] = match[2]
		if code, _ := strconv.Atoi(match[2]); code < 0 && !regexp.MustCompile(`^CL_BUILD_(NONE|ERROR|IN_PROGRESS)$`).MatchString(match[1]) {
			assert.Equal(t, match[1], opencl.StatusName(int32(code)))
		}
	}
	for _, file := range []string{"library.go", "status.go"} {
		text, err := os.ReadFile(file)
		require.NoError(t, err)
		constants := regexp.MustCompile(`(?m)^\t(cl[A-Z]\w+) +(?:status )?= (.+)$`).FindAllStringSubmatch(string(text), -1)
		require.NotEmpty(t, constants)
		for _, match := range constants {
			assert.Equal(t, defined[strings.ToUpper(match[1])], match[2], match[1])
		}
	}
}
