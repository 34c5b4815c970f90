// Package logging supplies the logger that a nil Logger setting stands for.
package logging
