// Package printable makes names that come from users and files safe to print in a table.
package printable
