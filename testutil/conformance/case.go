package conformance

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/varflow/varflow/device"
	"github.com/varflow/varflow/testutil/internal/blame"
)

// Options adjust the checks. The zero value is a good default.
type Options struct {
	// Seed varies the data and the lengths.
	Seed uint64
	// Timeout is how long one step of a case may take before it counts as hung. 0 means a minute. A call that has to fail
	// gets a sixth of that, but at least 10 s, or all of a Timeout that is shorter.
	Timeout time.Duration
	// Short leaves out the cases that take seconds, and trims the others.
	Short bool

	// OpenDevice, if set, opens a device for a rank of the job, which closes it at the end of each case. The buffers of the
	// collectives then live there, but for those of native ones that do not take that memory. Whether they do must be the same
	// on all ranks.
	OpenDevice func(rank int) (*device.Device, error)

	// What the back end declares that it cannot do. The cases that need it are skipped.

	// CannotSurviveLoss is for a library, such as MPI, that ends the job when a rank dies or leaves a collective. Its
	// native collectives and Split are never interrupted, its sends are not taken back, and the Close of its first group
	// may wait for all ranks.
	CannotSurviveLoss bool
	// CannotKeepRankOrder says that it adds in another order even if Job.RankOrder is set.
	CannotKeepRankOrder bool
	// CannotAuthenticate says that it ignores Job.Secret and Job.ID, and CannotEncrypt that it ignores Job.TLS.
	CannotAuthenticate, CannotEncrypt bool
	// CannotTimeOut says that it ignores Job.PeerTimeout, and CannotChooseHost that it ignores Job.Host.
	CannotTimeOut, CannotChooseHost bool

	// Kill ends this rank's process at once. A few cases call it, on one rank, and are skipped if it is nil. Setting it
	// also says that the process has no other work, so that RunRank may cut the connections that it opens meanwhile.
	Kill func()

	// OnSkip, if set, hears why a case that has started does not apply, as when the back end turns out to use no network.
	// The run then returns nil.
	OnSkip func(reason string)
}

// killedRank is the rank that calls Options.Kill.
const killedRank = 1

func (o *Options) timeout() time.Duration { return cmp.Or(o.Timeout, time.Minute) }

// promptTimeout is the time for a call that has to fail. By default it is well below backend.DefaultPeerTimeout, so that
// a back end does not pass by waiting for that.
func (o *Options) promptTimeout() time.Duration {
	return max(o.timeout()/6, min(o.timeout(), 10*time.Second))
}

// trimmed returns full, or short under Options.Short.
func (o *Options) trimmed(full, short int) int {
	if o.Short {
		return short
	}
	return full
}

// Violation is a broken rule.
type Violation struct {
	Case, Rule string
	Rank, Size int
	// Input is what the rank was doing, and Detail what happened. For a hang, Detail has the goroutines' stacks.
	Input, Detail string
	Seed          uint64
}

func (v *Violation) Error() string {
	where := fmt.Sprintf("rank %d of %d, ", v.Rank, v.Size)
	if v.Rank < 0 {
		where = ""
	}
	return fmt.Sprintf("%s: broken rule: %s\n\t%s%s, seed %d: %s", v.Case, v.Rule, where, v.Input, v.Seed, v.Detail)
}

// The rules that any case may find broken.
const (
	ruleWorks   = "a call succeeds when nothing is wrong"
	ruleNoHang  = blame.RuleNoHang
	ruleNoPanic = blame.RuleNoPanic
	ruleNoLeak  = "Close leaves no goroutine and no descriptor"
)

// Case is one check of a back end.
type Case struct {
	Name string

	run     func(*check)
	minSize int
	// sizes are the sizes of group at which the case finds most. nil means all that the caller wants tried.
	sizes  []int
	traits traits
}

// traits say what a case does, and so when it cannot run.
type traits uint

const (
	// long cases take seconds.
	long traits = 1 << iota
	// bulky cases make so much garbage that the collector has to run, although it hides a leaked file by closing it.
	bulky
	// opensItself cases are not given an open group, since they choose the job or the context for it.
	opensItself
	// callsFactory cases check the factory or its settings, and so cannot run in a job that is open already.
	callsFactory
	// kills cases call Options.Kill.
	kills
	// needsDevice cases need Options.OpenDevice.
	needsDevice

	// These need what a field of Options can deny.
	needsSurvival
	needsRankOrder
	needsAuthentication
	needsEncryption
	needsTimeOut
	needsHost
)

func (c Case) has(t traits) bool { return c.traits&t != 0 }

// Skip returns the reason why the case does not apply to a group of this size, or "".
func (c Case) Skip(size int, opts Options) string {
	switch {
	case size < c.minSize:
		return fmt.Sprintf("it needs %d ranks", c.minSize)
	case c.has(kills|needsSurvival) && opts.CannotSurviveLoss:
		return "the back end cannot survive a lost rank"
	case c.has(kills) && opts.Kill == nil:
		return "it needs ranks that are processes of their own, to kill one"
	case c.has(needsDevice) && opts.OpenDevice == nil:
		return "it needs a device for each rank"
	case c.has(needsRankOrder) && opts.CannotKeepRankOrder:
		return "the back end cannot keep rank order"
	case c.has(needsAuthentication) && opts.CannotAuthenticate:
		return "the back end cannot authenticate its peers"
	case c.has(needsEncryption) && opts.CannotEncrypt:
		return "the back end cannot encrypt"
	case c.has(needsTimeOut) && opts.CannotTimeOut:
		return "the back end cannot time a silent rank out"
	case c.has(needsHost) && opts.CannotChooseHost:
		return "the back end cannot choose its address"
	case c.has(long) && opts.Short:
		return "it takes too long for a short run"
	}
	return ""
}

// usualSizes has a rank alone, a pair, a third party, and a size that is neither small nor a power of two.
var usualSizes = []int{1, 2, 3, 5}

// Sizes returns the sizes of group at which to run the case, chosen from allowed. If that is empty, any size will do.
// The basic cases take every allowed size. The others take those nearest to the sizes at which they find most.
func (c Case) Sizes(allowed []int, opts Options) []int {
	if c.sizes == nil {
		if len(allowed) == 0 {
			allowed = usualSizes
		}
		return slices.Clone(allowed)
	}
	wanted := c.sizes[:opts.trimmed(len(c.sizes), 1)]
	if len(allowed) == 0 {
		return slices.Clone(wanted)
	}
	var chosen []int
	for _, size := range wanted {
		if nearest := nearestSize(allowed, size); !slices.Contains(chosen, nearest) {
			chosen = append(chosen, nearest)
		}
	}
	return chosen
}

// nearestSize returns the least allowed size that is no smaller than wanted, or else the greatest.
func nearestSize(allowed []int, wanted int) int {
	sorted := slices.Sorted(slices.Values(allowed))
	i, _ := slices.BinarySearch(sorted, wanted)
	return sorted[min(i, len(sorted)-1)]
}
