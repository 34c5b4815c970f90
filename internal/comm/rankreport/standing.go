package rankreport

// Standing is where a process stands in an elastic job. The numbers are stored, so they must not change.
type Standing uint8

// The standings.
const (
	// Working is also the standing of a process that has said nothing.
	Working Standing = iota
	// TooFew says that the process waits because the job has fewer ranks than its least.
	TooFew
	// Finished says that the process was in the view that has finished the job.
	Finished
	// TooLate says that the job has finished without the process.
	TooLate
	// Hopeless says that the job has failed for good, so that no replacement could help.
	Hopeless
)

// TellStanding reports this process's standing. To say [Working] or [Finished] is also to say, for good, that the process
// has taken part in the job.
func TellStanding(standing Standing) {
	s := ownSlot()
	if s.file == nil {
		return
	}
	told := []byte{byte(standing)}
	if standing == Working || standing == Finished {
		told = append(told, 1)
	}
	_, _ = s.file.WriteAt(told, s.offset+standingOffset) // as in writeLocked
}

func decodeStanding(slot [slotBytes]byte) (standing Standing, tookPart bool) {
	standing = Standing(slot[standingOffset])
	if standing > Hopeless {
		standing = Working
	}
	return standing, slot[tookPartOffset] != 0
}
