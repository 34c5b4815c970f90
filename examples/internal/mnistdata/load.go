package mnistdata

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Set is images and their labels.
type Set struct {
	Images []byte // Pixels for each image, 0 for white
	Labels []byte
}

// Len is the number of images.
func (s *Set) Len() int { return len(s.Labels) }

// Image returns the i-th image.
func (s *Set) Image(i int) []byte { return s.Images[i*Pixels:][:Pixels] }

// Load reads the four IDX files in dir. With an empty dir it fetches them first.
func Load(ctx context.Context, dir string) (train, test *Set, err error) {
	if dir == "" {
		if dir, err = fetch(ctx); err != nil {
			return nil, nil, err
		}
	}
	if train, err = loadSet(dir, "train"); err == nil {
		test, err = loadSet(dir, "t10k")
	}
	return train, test, err
}

func loadSet(dir, name string) (*Set, error) {
	images, imagesPath, err := loadFile(dir, name+"-images", Side, Side)
	if err != nil {
		return nil, err
	}
	labels, labelsPath, err := loadFile(dir, name+"-labels")
	if err != nil {
		return nil, err
	}
	if len(images) != len(labels)*Pixels {
		return nil, fmt.Errorf("%s has %d images, but %s has %d labels", imagesPath, len(images)/Pixels, labelsPath, len(labels))
	}
	if label := slices.Max(labels); label >= Classes {
		return nil, fmt.Errorf("%s: the label %d is not a digit", labelsPath, label)
	}
	return &Set{images, labels}, nil
}

// loadFile tries each spelling of a file's name.
func loadFile(dir, stem string, item ...int) (data []byte, path string, err error) {
	kind := fmt.Sprintf("idx%d-ubyte", 1+len(item))
	names := []string{stem + "-" + kind, stem + "-" + kind + ".gz", stem + "." + kind, stem + "." + kind + ".gz"}
	for _, name := range names {
		path = filepath.Join(dir, name)
		if info, err := os.Stat(path); errors.Is(err, os.ErrNotExist) || (err == nil && info.IsDir()) {
			continue
		}
		file, err := os.Open(path)
		if err != nil {
			return nil, "", err
		}
		data, err = readIDX(file, item...)
		if err = errors.Join(err, file.Close()); err != nil {
			return nil, "", fmt.Errorf("%s: %w", path, err)
		}
		return data, path, nil
	}
	return nil, "", fmt.Errorf("%s is missing, and so are %s", filepath.Join(dir, names[0]), strings.Join(names[1:], ", "))
}
