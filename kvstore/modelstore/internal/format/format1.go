package format

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"

	"github.com/varflow/varflow/kvstore/modelstore/internal/safetensors"
)

// Format 1 is only read. It has one checksum, of what the file means and not of its bytes: the iteration, and then in
// the order of their names each tensor's name, dtype, shape and data.
const format1SumKey = keyPrefix + "sha256"

// looksLikeFormat1 also checks the padding, which the checksum does not cover.
func looksLikeFormat1(h *safetensors.Header) bool {
	return h.Metadata[versionKey] == "1" && h.Metadata[format1SumKey] != "" &&
		bytes.HasSuffix(bytes.TrimRight(h.JSON, " "), []byte("}"))
}

// verifyFormat1 reads all of the file.
func (f *file) verifyFormat1() error {
	sum, buffer := sha256.New(), make([]byte, blockBytes)
	fmt.Fprintf(sum, "%d\n", f.iteration)
	for _, name := range slices.Sorted(maps.Keys(f.entries)) {
		e := f.entries[name]
		inFile, err := e.FileLayout()
		if err != nil {
			return err
		}
		fmt.Fprintf(sum, "%d %s %s %v\n", len(name), name, inFile.DType, inFile.Shape)
		data := io.NewSectionReader(f.content, f.header.DataStart+e.Offset, int64(e.Bytes()))
		if _, err := io.CopyBuffer(sum, data, buffer); err != nil {
			return err
		}
	}
	if hex.EncodeToString(sum.Sum(nil)) != f.header.Metadata[format1SumKey] {
		return errors.New("corrupt: its checksum does not match")
	}
	return nil
}

// isFormat1WithAnotherDigit tells whether a file that claims a newer format is a whole one of format 1, but for the one
// digit of its version. That is damage.
func (f *file) isFormat1WithAnotherDigit() bool {
	metadata := f.header.Metadata
	if len(metadata[versionKey]) != 1 || metadata[format1SumKey] == "" {
		return false
	}
	f.iteration, _ = strconv.Atoi(metadata[iterationKey]) // the checksum covers it
	var err error
	f.entries, err = f.header.Entries()
	return err == nil && f.verifyFormat1() == nil
}
