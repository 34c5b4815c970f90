package format

import (
	"fmt"
	"maps"
	"strings"
	"unicode/utf8"
)

// CheckMetadata returns an error unless a checkpoint can carry this metadata of the user's.
func CheckMetadata(metadata map[string]string) error {
	for key, value := range metadata {
		switch {
		case strings.HasPrefix(key, keyPrefix):
			return fmt.Errorf("the metadata %.100q: keys that begin with %q are reserved", key, keyPrefix)
		case !utf8.ValidString(key) || !utf8.ValidString(value):
			return fmt.Errorf("the metadata %.100q is not UTF-8: encode bytes as text, or save them as a tensor", key)
		}
	}
	return nil
}

// usersMetadata returns the metadata without the stamp, or nil if that leaves nothing.
func usersMetadata(metadata map[string]string) map[string]string {
	users := maps.Clone(metadata)
	maps.DeleteFunc(users, func(key, _ string) bool { return strings.HasPrefix(key, keyPrefix) })
	if len(users) == 0 {
		return nil
	}
	return users
}
