//go:build linux || darwin

package mpi

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAnEmptyEnvironmentGetsEveryCacheThatIsOnByDefaultTurnedOff(t *testing.T) {
	plan, err := planCaches(nil)
	require.NoError(t, err)
	require.Equal(t, cachePlan{set: map[string]string{
		"UCX_RCACHE_ENABLE": "n", "UCX_IB_REG_METHODS": "direct", "UCX_KNEM_RCACHE": "n", "UCX_WARN_UNUSED_ENV_VARS": "n",
		"FI_MR_CACHE_MAX_COUNT": "0", "FI_EFA_MR_CACHE_ENABLE": "0", "FI_OPX_TID_DISABLE": "1",
		"OMPI_MCA_mpi_leave_pinned": "0", "OMPI_MCA_mpi_leave_pinned_pipeline": "0",
		"OMPI_MCA_coll_hcoll_enable": "0", "OMPI_MCA_coll_ucc_enable": "0",
		"MV2_USE_LAZY_MEM_UNREGISTER": "0", "MVP_USE_LAZY_MEM_UNREGISTER": "0",
	}}, plan)
}

func TestOnlyASettingThatAsksForACacheIsOverruled(t *testing.T) {
	for assignment, want := range map[string]struct {
		value     string
		overruled bool
	}{
		"UCX_RCACHE_ENABLE=y":              {"n", true},
		"UCX_RCACHE_ENABLE=No":             {"n", false},
		"UCX_RCACHE_ENABLE=":               {"n", false},
		"MLX_UCX_RCACHE_ENABLE=try":        {"n", true},
		"UCX_IB_REG_METHODS=odp,RCACHE":    {"direct", true},
		"UCX_IB_REG_METHODS=odp,direct":    {"odp,direct", false},
		"UCX_WARN_UNUSED_ENV_VARS=y":       {"", false},
		"FI_MR_CACHE_MAX_COUNT=1024":       {"0", true},
		"FI_OPX_TID_DISABLE=0":             {"1", true},
		"PSM3_MR_CACHE_MODE=1":             {"1", false},
		"PSM3_MR_CACHE_MODE=2":             {"0", true},
		"OMPI_MCA_opal_leave_pinned=-1":    {"0", true},
		"OMPI_MCA_coll_hcoll_enable=1":     {"0", true},
		"MPICH_ENABLE_HCOLL=1":             {"0", true},
		"MV2_USE_LAZY_MEM_UNREGISTER=1":    {"0", true},
		"OMPI_MCA_mpi_leave_pinned=false":  {"0", false},
		"FI_OPX_EXPECTED_RECEIVE_ENABLE=1": {"0", true},
	} {
		plan, err := planCaches([]string{assignment})
		require.NoError(t, err)
		name, _, _ := strings.Cut(assignment, "=")
		require.Equal(t, want.value, plan.set[name], assignment)
		require.Equal(t, want.overruled, len(plan.overruled) > 0, assignment)
	}
}

func TestTheCachesCanBeLeftToTheSite(t *testing.T) {
	for value, keep := range map[string]bool{"1": true, "Yes": true, "true\n": true, "0": false, "off": false, "": false, "\t": false} {
		plan, err := planCaches([]string{keepCachesVariable + "=" + value})
		require.NoError(t, err)
		require.Equal(t, keep, len(plan.set) == 0, value)
	}
	_, err := planCaches([]string{keepCachesVariable + "=ucx"})
	require.ErrorContains(t, err, `VARFLOW_MPI_KEEP_CACHES is "ucx": want 1`)
}

func FuzzPlanCaches(f *testing.F) {
	f.Add("UCX_IB_REG_METHODS=odp\nA_UCX_RCACHE_ENABLE=y\nPSM3_MR_CACHE_MODE=2")
	f.Fuzz(func(t *testing.T, text string) {
		environment := strings.Split(text, "\n")
		plan, err := planCaches(environment)
		if err != nil {
			return
		}
		for name, value := range plan.set {
			environment = append(environment, name+"="+value)
		}
		again, err := planCaches(environment)
		require.NoError(t, err)
		require.Empty(t, again.overruled)
	})
}
