package driverkit

import (
	"time"

	"github.com/varflow/varflow/device"
)

// Hook adds work to a stream, which ends when the function that it returns is called.
type Hook func(device.Accelerator, device.Stream) (end func())

// Config is what a driver's test adds to the cases. testutil.DeviceDriverSuite explains it.
type Config struct {
	Hold, Fault, LastingFault Hook
	Cause                     string
	// Watchdog bounds a case.
	Watchdog time.Duration
}

// Case checks one rule.
type Case struct {
	Name  string
	body  func(*run)
	needs need
}

// need is the hook that a case cannot do without.
type need int

const (
	needsHold need = iota + 1
	needsFault
	needsLastingFault
)

// Cases look for leaked goroutines in the whole process, so they run one at a time.
var Cases = []Case{
	{Name: "info", body: info},
	{Name: "memory/blocks", body: separateBlocks},
	{Name: "memory/page_locked", body: pageLockedBlocks},
	{Name: "memory/running_out", body: runningOut},
	{Name: "memory/freed", body: freedMemory},
	{Name: "copies/upload", body: uploads},
	{Name: "copies/download", body: downloads},
	{Name: "copies/within", body: copiesWithin},
	{Name: "copies/large", body: largeCopies},
	{Name: "streams/order", body: order},
	{Name: "streams/concurrent", body: concurrentStreams},
	{Name: "streams/held", body: heldStream, needs: needsHold},
	{Name: "streams/independent", body: independentStreams, needs: needsHold},
	{Name: "events/empty", body: emptyEvents},
	{Name: "events/many", body: manyEvents},
	{Name: "events/elsewhere", body: waitsElsewhere},
	{Name: "events/beside_work", body: waitBesideWork, needs: needsHold},
	{Name: "device/copies", body: copyOps},
	{Name: "device/pool", body: pooledZeros},
	{Name: "device/running_out", body: opRunningOut},
	{Name: "device/held", body: heldOp, needs: needsHold},
	{Name: "faults/pending", body: faultWhilePending, needs: needsFault},
	{Name: "faults/before_record", body: faultBeforeRecord, needs: needsFault},
	{Name: "faults/op", body: faultyOp, needs: needsFault},
	// This is the last, since its fault may outlast the accelerator.
	{Name: "faults/lasting", body: lastingFault, needs: needsLastingFault},
}

// Skip returns why the case cannot run, or "".
func (c Case) Skip(config Config) string {
	switch {
	case c.needs == needsHold && config.Hold == nil:
		return "the suite has no Hold"
	case c.needs == needsFault && config.Fault == nil:
		return "the suite has no Fault"
	case c.needs == needsLastingFault && config.LastingFault == nil:
		return "the suite has no LastingFault"
	}
	return ""
}
