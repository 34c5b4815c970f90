package safetensors

import (
	"errors"
	"fmt"
	"strings"
	"unicode"
)

// sniffBytes is how much of a file is enough to say what it is.
const sniffBytes = 512

const byteOrderMark = "\uFEFF"

// lookalikes are what people have in place of a safetensors file, by how they begin. Those of text are in lower case.
var lookalikes = []struct{ start, what string }{
	{"version https://git-lfs", "a Git LFS pointer; `git lfs pull` fetches the real file"},
	{"/annex/objects/", "a git-annex pointer; `git annex get` fetches the real file"},
	{"<!doctype html", "an HTML page, as a download leaves when it needs a login or has the wrong link"},
	{"<html", "an HTML page, as a download leaves when it needs a login or has the wrong link"},
	{"PK\x03\x04", "a zip archive, such as a PyTorch .pt or .bin, or a NumPy .npz"},
	{"\x80\x02", "a Python pickle, such as an old PyTorch checkpoint"},
	{"\x80\x03", "a Python pickle"},
	{"\x80\x04\x95", "a Python pickle"},
	{"\x80\x05\x95", "a Python pickle"},
	{"\x93NUMPY", "a NumPy .npy file"},
	{"\x89HDF", "an HDF5 file, such as a Keras .h5"},
	{"GGUF", "a GGUF file"},
	{"\x1f\x8b\x08", "compressed with gzip"},
	{"\x28\xb5\x2f\xfd", "compressed with zstd"},
	{"\xfd7zXZ", "compressed with xz"},
}

// notSafetensors returns an error that says what a file with this start seems to be.
func notSafetensors(start []byte) error {
	switch what := describe(string(start)); {
	case what != "":
		return fmt.Errorf("not safetensors: it seems to be %s", what)
	case len(start) <= lengthBytes:
		return fmt.Errorf("truncated, or not safetensors: it has only %d bytes", len(start))
	default:
		return errors.New("corrupt, or not safetensors: it does not begin with a header")
	}
}

// describe returns "" if it cannot tell.
func describe(start string) string {
	if start == "" {
		return "empty, as after a download that failed"
	}
	if strings.Trim(start, "\x00") == "" {
		return "zeros, as from a download that has not finished"
	}
	// The length of a damaged file's header may look like anything, but its upper bytes are zeros.
	if len(start) >= lengthBytes && start[4:lengthBytes] == "\x00\x00\x00\x00" && strings.HasPrefix(start[lengthBytes:], "{") {
		return ""
	}
	text := strings.TrimSpace(strings.TrimPrefix(start, byteOrderMark))
	for _, l := range lookalikes {
		if strings.HasPrefix(start, l.start) || strings.HasPrefix(strings.ToLower(text), l.start) {
			return l.what
		}
	}
	if len(start) <= 4 || strings.ContainsFunc(text, func(r rune) bool { return unicode.IsControl(r) && !unicode.IsSpace(r) }) {
		return ""
	}
	kind := "text"
	switch {
	case strings.HasPrefix(text, "<"):
		kind = "XML or HTML"
	case strings.HasPrefix(text, "{"):
		kind = "JSON"
	}
	return fmt.Sprintf("%s that begins %.120q", kind, strings.Join(strings.Fields(text), " "))
}
