//go:build linux || darwin

package mpi

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"unsafe"

	"github.com/varflow/varflow/internal/launch/setting"
	"github.com/varflow/varflow/tensor"
)

// RDMA needs memory to be registered, which ties its addresses to the pages that they have at that moment. That is slow,
// so MPI's transports cache registrations by address, and drop one when their hooks in the C library see its memory
// released. Go's runtime releases pages with system calls of its own, and later uses the same addresses for new pages.
// A cached registration would then move the old pages, and nothing would report it. So every such cache is turned off,
// by variables that are set before the library loads.
//
// A cache that the kernel keeps true needs nothing, since the kernel sees Go's releases too. XPMEM's attachments are so.

// keepCachesVariable leaves all the settings below to the site.
const keepCachesVariable = "VARFLOW_MPI_KEEP_CACHES"

// cacheSetting is a variable that controls a cache of registrations.
type cacheSetting struct {
	name, off string
	// offByDefault says that the variable needs a value only if the environment already has one.
	offByDefault bool
	// isOff tells whether a value is another word for off. It may be nil.
	isOff func(value string) bool
	// isSafe tells whether a value means something else that is harmless too, and so is kept. It may be nil.
	isSafe func(value string) bool
}

var cacheSettings = []cacheSetting{
	// UCX has one cache for all transports. Older versions have one in each transport, in place of it or beside it.
	{name: "UCX_RCACHE_ENABLE", off: "n", isOff: meansNo},
	{name: "UCX_IB_REG_METHODS", off: "direct", isSafe: lacksCacheMethod},
	{name: "UCX_KNEM_RCACHE", off: "n", isOff: meansNo},

	// libfabric has one setting for its providers, but those of EFA and Omni-Path replace a 0 there with a count.
	{name: "FI_MR_CACHE_MAX_COUNT", off: "0"},
	{name: "FI_EFA_MR_CACHE_ENABLE", off: "0", isOff: meansNo},
	{name: "FI_OPX_TID_DISABLE", off: "1", isOff: meansYes},
	{name: "FI_OPX_EXPECTED_RECEIVE_ENABLE", off: "0", offByDefault: true, isOff: meansNo},
	{name: "PSM3_MR_CACHE_MODE", off: "0", offByDefault: true, isSafe: isKernelCache},

	// Open MPI's own transports share one cache, whose settings have two names each.
	{name: "OMPI_MCA_mpi_leave_pinned", off: "0", isOff: meansNo},
	{name: "OMPI_MCA_mpi_leave_pinned_pipeline", off: "0", isOff: meansNo},
	{name: "OMPI_MCA_opal_leave_pinned", off: "0", offByDefault: true, isOff: meansNo},
	{name: "OMPI_MCA_opal_leave_pinned_pipeline", off: "0", offByDefault: true, isOff: meansNo},

	// HCOLL and UCC have caches of their own, with no one setting for them all, so MPI does without those libraries.
	{name: "OMPI_MCA_coll_hcoll_enable", off: "0", isOff: meansNo},
	{name: "OMPI_MCA_coll_ucc_enable", off: "0", isOff: meansNo},
	{name: "MPIR_CVAR_ENABLE_HCOLL", off: "0", offByDefault: true, isOff: meansNo},
	{name: "MPIR_CVAR_CH4_UCX_ENABLE_UCC", off: "0", offByDefault: true, isOff: meansNo},
	{name: "I_MPI_COLL_EXTERNAL", off: "0", offByDefault: true, isOff: meansNo},

	// MVAPICH has changed its prefix with version 3.
	{name: "MV2_USE_LAZY_MEM_UNREGISTER", off: "0"},
	{name: "MVP_USE_LAZY_MEM_UNREGISTER", off: "0"},
}

func meansNo(value string) bool {
	return slices.Contains([]string{"0", "n", "no", "off", "false"}, strings.ToLower(value))
}

func meansYes(value string) bool {
	return slices.Contains([]string{"1", "y", "yes", "on", "true"}, strings.ToLower(value))
}

func lacksCacheMethod(methods string) bool {
	return methods != "" && !strings.Contains(strings.ToLower(methods), "rcache")
}

// isKernelCache tells whether a mode of PSM3 leaves the cache to its kernel module.
func isKernelCache(mode string) bool { return mode == "1" }

// controls tells whether a variable sets s. A user of UCX may read its settings with a prefix of its own, which then wins,
// and MPICH has three names for each of its settings.
func (s cacheSetting) controls(name string) bool {
	if rest, ok := strings.CutPrefix(s.name, "MPIR_CVAR_"); ok {
		return name == s.name || name == "MPIR_PARAM_"+rest || name == "MPICH_"+rest
	}
	return name == s.name || (strings.HasPrefix(s.name, "UCX_") && strings.HasSuffix(name, "_"+s.name))
}

// cachePlan is how an environment must change for all caches to be off.
type cachePlan struct {
	set map[string]string
	// overruled lists the assignments by which the environment had asked for a cache.
	overruled []string
}

func planCaches(environment []string) (cachePlan, error) {
	current := map[string]string{}
	for _, assignment := range environment {
		name, value, _ := strings.Cut(assignment, "=")
		current[name] = value
	}
	if text := current[keepCachesVariable]; strings.TrimSpace(text) != "" {
		keep, err := setting.Bool(text)
		if err != nil {
			return cachePlan{}, fmt.Errorf("%s is %q: %w", keepCachesVariable, text, err)
		}
		if keep {
			return cachePlan{}, nil
		}
	}

	plan := cachePlan{set: map[string]string{}}
	// UCX warns of each variable that its version, or this host's transports, have no use for.
	if current["UCX_WARN_UNUSED_ENV_VARS"] == "" {
		plan.set["UCX_WARN_UNUSED_ENV_VARS"] = "n"
	}
	for _, s := range cacheSettings {
		if !s.offByDefault {
			plan.set[s.name] = s.off
		}
		for name, value := range current {
			if s.controls(name) {
				plan.judge(s, name, value)
			}
		}
	}
	slices.Sort(plan.overruled)
	return plan, nil
}

// judge plans for a variable that the environment already has.
func (plan *cachePlan) judge(s cacheSetting, name, value string) {
	if s.isSafe != nil && s.isSafe(value) {
		plan.set[name] = value
		return
	}
	// Another word for off is replaced too, since not all libraries know all such words.
	plan.set[name] = s.off
	alreadyOff := value == "" || value == s.off || (s.isOff != nil && s.isOff(value))
	if !alreadyOff {
		plan.overruled = append(plan.overruled, name+"="+value)
	}
}

// turnCachesOff returns the assignments that it has overruled.
func (c *libc) turnCachesOff() (overruled []string, err error) {
	plan, err := planCaches(os.Environ())
	if err != nil {
		return nil, err
	}
	for name, value := range plan.set {
		if err := c.setVariable(name, value); err != nil {
			return nil, err
		}
	}
	return plan.overruled, nil
}

// reportOverruled has the lowest of the ranks that have overruled their environment say so. All ranks call it.
func (p *process) reportOverruled() error {
	reporter := int32(p.size)
	if len(p.overruled) > 0 {
		reporter = int32(p.rank)
	}
	err := p.call(p.allreduce, p.inPlace, uintptr(unsafe.Pointer(&reporter)), 1, p.types[tensor.I32], p.min, p.world)
	if err == nil && int(reporter) == p.rank {
		fmt.Fprintf(os.Stderr, "varflow: rank %d ignores %s, since MPI's registration caches can corrupt Go's memory in silence. "+
			"Set %s=1 only if they are safe here.\n", p.rank, strings.Join(p.overruled, " and "), keepCachesVariable)
	}
	return err
}
