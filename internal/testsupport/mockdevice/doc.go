// Package mockdevice is a strict device for tests, which needs no hardware.
//
// Its handles are addresses that are mapped with no access, so any touch by the host crashes the test. New memory holds
// rubbish. A copy from or to memory that is not page-locked fails, as does one out of bounds. The work of a stream runs
// either at Record or not until Wait, by turns, which shows both a missing wait and memory that is reused too soon.
package mockdevice
