package mpi

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/ebitengine/purego"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/internal/testsupport/mpitest"
	"github.com/varflow/varflow/internal/testsupport/ranktest"
)

// ucxCacheLine is in UCX's log when it makes a registration cache.
const ucxCacheLine = "mpool rcache_mp"

func TestTheLibrariesRunWithoutTheirCaches(t *testing.T) {
	t.Parallel()
	mpitest.Each(t, func(t *testing.T, mpi mpitest.Installation) {
		site := []string{"UCX_LOG_LEVEL=debug", "UCX_RCACHE_ENABLE=try", "OMPI_MCA_mpi_leave_pinned=1"}
		output := ranktest.Start(t, "caches", site, mpi.Command(2)...).Succeed()
		require.Equal(t, 1, strings.Count(output, "ignores OMPI_MCA_mpi_leave_pinned=1 and UCX_RCACHE_ENABLE=try"), output)
		require.NotContains(t, output, ucxCacheLine)
		require.NotContains(t, output, "Open MPI leaves memory pinned")
		require.Contains(t, output, "a child has [UCX_RCACHE_ENABLE=try]")

		// This also shows that the signs above would be there if a cache were.
		output = ranktest.Start(t, "caches", append(site, keepCachesVariable+"=1"), mpi.Command(1)...).Succeed()
		require.NotContains(t, output, "varflow:")
		if mpi.OpenMPI {
			require.Contains(t, output, "Open MPI leaves memory pinned")
		} else if strings.Contains(output, "UCX  DEBUG") {
			require.Contains(t, output, ucxCacheLine)
		}
	})
}

func printCaches() error {
	g, err := join()
	if err != nil {
		return err
	}
	everywhere := symbols{file: purego.RTLD_DEFAULT}
	if setting := everywhere.find("opal_leave_pinned"); setting != 0 {
		var compare func(setting uintptr, zeros []byte, length uintptr) int32
		purego.RegisterLibFunc(&compare, purego.RTLD_DEFAULT, "memcmp")
		if compare(setting, make([]byte, 4), 4) != 0 {
			fmt.Println("Open MPI leaves memory pinned")
		}
	}
	inherited, err := exec.Command("sh", "-c", "env | grep -E '^(UCX_RCACHE|UCX_WARN|FI_MR)'").Output()
	if err != nil {
		return err
	}
	fmt.Println("a child has", strings.Fields(string(inherited)))
	return g.Close()
}
