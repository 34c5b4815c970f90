package main

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/internal/testsupport/mpitest"
	"github.com/varflow/varflow/internal/testsupport/ranktest"
)

func TestDoctorNamesTheLaunchersMPI(t *testing.T) {
	mpitest.Each(t, func(t *testing.T, mpi mpitest.Installation) {
		output := ranktest.Start(t, "varflow", nil, mpi.Command(1, "doctor")...).Succeed()
		require.Regexp(t, `MPI library +`+mpi.Library, output)
		require.Regexp(t, `MPI version +`+mpi.Version+`\n`, output)
	})
}

func TestDoctorChecksAJobOnTheOtherMPIs(t *testing.T) {
	mpitest.EachPrefixed(t, func(t *testing.T, mpi mpitest.Installation) {
		output := ranktest.Start(t, "varflow", nil, mpi.Command(2, "doctor", "--check")...).Succeed()
		require.Contains(t, output, "checking mpi on 2 ranks")
		require.Contains(t, output, "ok    stack/kvstore")
	})
}
