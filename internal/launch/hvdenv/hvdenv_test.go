package hvdenv

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestStallLimits(t *testing.T) {
	type limits struct{ warning, timeout time.Duration }
	for _, c := range []struct {
		disable, warning, timeout string
		fields, want              limits
	}{
		{want: limits{time.Minute, 30 * time.Minute}},
		{disable: "0", warning: "30s", timeout: "90", want: limits{30 * time.Second, 90 * time.Second}},
		{warning: "0s", timeout: "0", want: limits{off, off}},
		{disable: "1", warning: "30", timeout: "90", want: limits{off, off}},
		{disable: "yes", fields: limits{timeout: time.Hour}, want: limits{off, time.Hour}},
	} {
		t.Setenv("HOROVOD_STALL_CHECK_DISABLE", c.disable)
		t.Setenv("HOROVOD_STALL_CHECK_TIME_SECONDS", c.warning)
		t.Setenv("HOROVOD_STALL_SHUTDOWN_TIME_SECONDS", c.timeout)
		got := c.fields
		require.NoError(t, FillStallLimits(&got.warning, &got.timeout))
		require.Equal(t, c.want, got)
	}
	t.Setenv("HOROVOD_STALL_CHECK_DISABLE", "maybe")
	require.ErrorContains(t, FillStallLimits(new(time.Duration), new(time.Duration)), `HOROVOD_STALL_CHECK_DISABLE is "maybe": want`)
}

func TestFusionThreshold(t *testing.T) {
	for text, want := range map[string]int{"": 128 << 20, "0": off, "0MB": off, "64MB": 64 << 20} {
		t.Setenv("HOROVOD_FUSION_THRESHOLD", text)
		var got int
		require.NoError(t, FillFusionThreshold(&got))
		require.Equal(t, want, got, text)
	}
}

func TestTimelinePath(t *testing.T) {
	for text, want := range map[string]string{"": "", " ": "", "DYNAMIC": "", "./DYNAMIC": "./DYNAMIC", "t.json": "t.json"} {
		t.Setenv("HOROVOD_TIMELINE", text)
		require.Equal(t, want, TimelinePath(), text)
	}
}
