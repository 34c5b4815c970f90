package modelstore

import (
	"cmp"
	"errors"

	"github.com/varflow/varflow/kvstore/internal/pieces"
)

// This file gives package pieces its functions, which the kvstore's servers use and the public API does not have.

func init() {
	pieces.Save = savePieces
	pieces.OpenLatest = openLatest
}

// sharedFolderOf returns a folder that can go through rounds even with an error, so that the other ranks learn of that.
func sharedFolderOf(f pieces.Folder) (sharedFolder, error) {
	shared := sharedFolder{dir: f.Dir}
	if f.Group != nil && f.Group.Size() > 1 {
		shared.ranks = ranks{f.Group, cmp.Or(f.Timeout, defaultStallTimeout)}
	}
	if f.Dir == "" {
		return shared, errors.New("the name of the folder is empty")
	}
	return shared, nil
}
