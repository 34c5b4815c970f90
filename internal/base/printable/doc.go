// Package printable makes what comes from users, files and large jobs safe and short enough to print.
package printable
