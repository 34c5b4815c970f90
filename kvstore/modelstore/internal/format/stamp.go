package format

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"strconv"

	"github.com/varflow/varflow/kvstore/modelstore/internal/safetensors"
)

// A checkpoint is a safetensors file with a stamp: the entries of its metadata whose keys begin with keyPrefix.
//
// In format 2 the header begins with fixed text and then the header's own SHA-256. Further on it has a hash of each block
// of the data. So every byte of a file is covered, and a part of it can be read and checked alone.
const (
	version = 2

	keyPrefix    = "varflow."
	versionKey   = keyPrefix + "version"
	iterationKey = keyPrefix + "iteration"
	headerSumKey = keyPrefix + "header_sha256"
	blockSumsKey = keyPrefix + "blocks_xxh3"
	shardsKey    = keyPrefix + "shards"

	headerStart  = `{"` + safetensors.MetadataKey + `":{"` + versionKey + `":"2","` + headerSumKey + `":"`
	headerSumEnd = len(headerStart) + 2*sha256.Size

	// blockBytes is small enough that a block is still in the processor's cache when it is hashed.
	blockBytes    = 256 << 10
	blockSumBytes = 8
)

// ErrNewer is wrapped by the error of a file that has a newer format. That is no damage, so it must not be passed over.
var ErrNewer = errors.New("it was written by a newer varflow")

var errHeaderSum = errors.New("corrupt, or rewritten by a tool that kept its metadata: the checksum of its header does not match")

// stamp is what a file says of itself. That of a file from another tool is the zero value.
type stamp struct {
	version, iteration int
	blockSums          []byte // in format 2
}

func blockCount(dataBytes int64) int64 { return (dataBytes + blockBytes - 1) / blockBytes }

// headerSum returns what a header of format 2 must have after headerStart. It hashes the start that the header should
// have, and not the one that it has. That tells two files apart whose version reads 3: in one of ours with a flipped bit
// the sum still matches, and in a real one of format 3 it does not.
func headerSum(header []byte) []byte {
	sum := sha256.New()
	sum.Write([]byte(headerStart))
	sum.Write(header[headerSumEnd:])
	return hex.AppendEncode(nil, sum.Sum(nil))
}

func hasGoodSum(header []byte) bool {
	return len(header) > headerSumEnd && bytes.Equal(header[len(headerStart):headerSumEnd], headerSum(header))
}

// readStamp checks all of a header of format 2. The checksum of format 1 needs the data too, and is left for later.
func readStamp(h *safetensors.Header) (s stamp, err error) {
	metadata := h.Metadata
	// The checksum comes before the version. Otherwise a flipped bit in that would pass for a newer format.
	if hasGoodSum(h.JSON) {
		if !bytes.HasPrefix(h.JSON, []byte(headerStart)) {
			return s, errors.New("corrupt: the start of its header has changed")
		}
		s.version = version
		s.blockSums, err = hex.DecodeString(metadata[blockSumsKey])
		if err != nil {
			return s, fmt.Errorf("corrupt: %s: %w", blockSumsKey, err)
		}
	} else {
		if metadata[versionKey]+metadata[iterationKey]+metadata[headerSumKey]+metadata[format1SumKey] == "" {
			return s, nil
		}
		s.version, err = strconv.Atoi(metadata[versionKey])
		switch {
		case err == nil && s.version > version:
			return s, fmt.Errorf("%w: it has format %d, and this one reads up to %d", ErrNewer, s.version, version)
		case !looksLikeFormat1(h):
			return s, errHeaderSum
		}
	}
	s.iteration, err = strconv.Atoi(metadata[iterationKey])
	if err != nil {
		return s, errors.New("corrupt: it has no iteration")
	}
	return s, nil
}
