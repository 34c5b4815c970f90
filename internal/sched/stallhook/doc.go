// Package stallhook tells the layers above an engine of its stall warnings. A rank whose op hangs may have no call that waits
// for another rank, and so no other reason to write a flight record.
package stallhook
