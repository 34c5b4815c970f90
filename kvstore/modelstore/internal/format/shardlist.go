package format

import (
	"slices"
	"strings"

	"github.com/go-faster/jx"

	"github.com/varflow/varflow/kvstore/modelstore/internal/safetensors"
)

// This file has the list of a checkpoint's shards, and its JSON. A kvstore's list may have half a million tensors, and
// every rank reads it at each load and pruning. So it uses slices where the JSON has objects, and not encoding/json, which
// with maps takes several times as long.

// Shards is the list of a sharded checkpoint's shards. Its index has it as JSON, in its metadata.
type Shards struct {
	// Folder is beside the index.
	Folder  string
	Tensors []ShardedTensor
	// Files are in the order of their elements.
	Files []Shard
}

// ShardedTensor is a tensor as a whole.
type ShardedTensor struct {
	Name string
	safetensors.FileLayout
}

// Shard is a file of format 2 with one rank's runs of the sharded tensors.
type Shard struct {
	Name, HeaderSum string
	// Runs may leave out a tensor of which the file has nothing.
	Runs []Run
}

// Run is the size of what a shard has of a tensor.
type Run struct {
	Name  string
	Bytes int
}

// encode sorts the tensors and the runs by name, so that equal lists give equal text.
func (s *Shards) encode() string {
	slices.SortFunc(s.Tensors, func(a, b ShardedTensor) int { return strings.Compare(a.Name, b.Name) })
	var e jx.Encoder
	e.Grow(128 * len(s.Tensors))
	e.ObjStart()
	e.FieldStart("folder")
	e.Str(s.Folder)
	e.FieldStart("tensors")
	e.ObjStart()
	for _, t := range s.Tensors {
		e.FieldStart(t.Name)
		e.ObjStart()
		t.EncodeFields(&e)
		e.ObjEnd()
	}
	e.ObjEnd()
	e.FieldStart("files")
	e.ArrStart()
	for _, shard := range s.Files {
		shard.encode(&e)
	}
	e.ArrEnd()
	e.ObjEnd()
	return e.String()
}

func (s Shard) encode(e *jx.Encoder) {
	slices.SortFunc(s.Runs, func(a, b Run) int { return strings.Compare(a.Name, b.Name) })
	e.ObjStart()
	e.FieldStart("name")
	e.Str(s.Name)
	e.FieldStart("header_sha256")
	e.Str(s.HeaderSum)
	e.FieldStart("bytes")
	e.ObjStart()
	for _, r := range s.Runs {
		e.FieldStart(r.Name)
		e.Int(r.Bytes)
	}
	e.ObjEnd()
	e.ObjEnd()
}

// parseShards reads a list, and checks only its syntax.
func parseShards(list string) (s Shards, err error) {
	// A tensor is an object, so the braces bound their number, and the slice need not be copied as it grows.
	s.Tensors = make([]ShardedTensor, 0, min(strings.Count(list, "{"), len(list)/len(`"":{"dtype":"U8","shape":[]}`)))
	decoder := jx.DecodeStr(list)
	err = decoder.ObjBytes(func(d *jx.Decoder, key []byte) (err error) {
		switch string(key) {
		case "folder":
			s.Folder, err = d.Str()
		case "tensors":
			err = d.ObjBytes(s.parseTensor)
		case "files":
			err = d.Arr(s.parseFile)
		default:
			err = d.Skip()
		}
		return err
	})
	if err == nil {
		err = safetensors.CheckEnd(decoder)
	}
	return s, err
}

// parseShardFolder reads only the folder of a list.
func parseShardFolder(list string) (folder string, err error) {
	d := jx.DecodeStr(list)
	members, err := d.ObjIter()
	if err != nil {
		return "", err
	}
	for members.Next() {
		if string(members.Key()) == "folder" {
			return d.Str()
		}
		if err := d.Skip(); err != nil {
			return "", err
		}
	}
	return "", members.Err()
}

func (s *Shards) parseTensor(d *jx.Decoder, name []byte) error {
	s.Tensors = append(s.Tensors, ShardedTensor{Name: string(name)})
	return d.ObjBytes(s.Tensors[len(s.Tensors)-1].ParseField)
}

func (s *Shards) parseFile(d *jx.Decoder) error {
	var shard Shard
	err := d.ObjBytes(func(d *jx.Decoder, key []byte) (err error) {
		switch string(key) {
		case "name":
			shard.Name, err = d.Str()
		case "header_sha256":
			shard.HeaderSum, err = d.Str()
		case "bytes":
			err = d.ObjBytes(shard.parseRun)
		default:
			err = d.Skip()
		}
		return err
	})
	s.Files = append(s.Files, shard)
	return err
}

func (s *Shard) parseRun(d *jx.Decoder, name []byte) (err error) {
	r := Run{Name: string(name)}
	r.Bytes, err = d.Int()
	s.Runs = append(s.Runs, r)
	return err
}
