// Package layout says where the elements of a key are: in which server's share, and where among some rows of it.
package layout
