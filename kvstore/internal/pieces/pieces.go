package pieces

import (
	"time"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/tensor"
)

// Folder is a folder of checkpoints, and the ranks that share it.
type Folder struct {
	Dir string
	// Group is nil for one rank alone. The calls send and receive on it, so it must serve nothing else, and calls on one
	// group must not overlap.
	Group *collective.Group
	// Timeout is how long the ranks wait for one another, as modelstore.FolderConfig.StallTimeout is. Negative means never.
	Timeout time.Duration
}

// Joining says how the pieces that the ranks give under one name make up a tensor.
type Joining uint8

const (
	// Concatenated means that the ranks that give the name hold consecutive runs of its elements, in rank order, which
	// must add up to Shape. A run need not be whole rows, may be empty, and may be all of the tensor, even of a scalar.
	Concatenated Joining = iota
	// Stacked means that each rank that gives the name gives a whole tensor of Shape. The saved tensor has one more
	// dimension before those, with a row for each such rank.
	Stacked
	// Replicated means that each rank that gives the name gives a whole tensor with the same bits. It is saved once.
	Replicated
)

// Piece is what one rank has of a tensor. The ranks that give a name must agree in Shape, Joining and the dtype, which is
// that of Data, even if that is empty. Pieces that do not fit together are a collective.ErrMismatch that names them.
type Piece struct {
	Name    string
	Shape   []int
	Joining Joining
	Data    tensor.Buffer
}

// Contents is what one rank gives to a save.
type Contents struct {
	Iteration int
	// Metadata is saved from rank 0 only.
	Metadata map[string]string
	// Pieces has each name at most once. A rank need not give every name.
	Pieces []Piece
}

// Save writes a checkpoint straight from the pieces' Data, and then prunes to keep, with all the guarantees of
// modelstore.Save. If only the pruning fails, it returns both the path and an error.
//
// All ranks call it, with the same iteration and keep. They block, and get the same outcome. A rank with a fault only
// tells the others, and nothing is written.
var Save func(f Folder, c Contents, keep int, fault error) (path string, err error)

// Layout is the dtype and shape of a tensor.
type Layout struct {
	DType tensor.DType
	Shape []int
}

// Checkpoint is one rank's handle on an open checkpoint. It holds all the files open, so a saver that prunes or replaces
// the checkpoint does not disturb it. Its methods involve no other rank, and are safe for concurrent use.
type Checkpoint interface {
	Iteration() int
	Metadata() map[string]string
	// Layouts returns every tensor, as a whole. It makes a new map at each call.
	Layouts() map[string]Layout
	// Read fills into with the elements of a tensor from firstElement on, and checks them against the hashes of their
	// blocks. It fails with collective.ErrMismatch unless the tensor is there, has into's dtype, and has those elements.
	// After any other failure, into may have been changed.
	Read(name string, firstElement int, into tensor.Buffer) error
	// Close closes the files.
	Close()
}

// OpenLatest opens the newest checkpoint that is whole, in one file or sharded, and of any format. damaged has the error
// of each newer one that it has passed over. If the folder has none at all, err wraps modelstore.ErrNoCheckpoint.
//
// All ranks call it. They block, and get the same outcome: together they verify every byte, each a share, and they make
// sure that they see the same file. A rank with a fault only tells the others.
var OpenLatest func(f Folder, fault error) (c Checkpoint, damaged []error, err error)
