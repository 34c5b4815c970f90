// Package wholefile writes a file so that no reader sees a part of it, even if the writer is killed.
package wholefile
