// Package watchdog notices that ops are pending and none ends.
package watchdog
