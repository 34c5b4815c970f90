package collective

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/internal/launch/launcher"
)

func TestVariablesAreReadAsPeopleTypeThem(t *testing.T) {
	for name, text := range map[string]string{
		"VARFLOW_BACKEND": "TCP ", "VARFLOW_ADDR": "4005", "VARFLOW_INTERFACE": " lo", "VARFLOW_SECRET": " As Typed\n",
		"VARFLOW_TLS": "yes", "VARFLOW_RANK_ORDER": "On", "VARFLOW_START_TIMEOUT": "2 min", "VARFLOW_PEER_TIMEOUT": "30",
	} {
		t.Setenv(name, text)
	}
	want := Config{
		Backend: "tcp", Addr: "head:4005", Interface: "lo", Secret: " As Typed\n",
		TLS: true, RankOrder: true, StartTimeout: 2 * time.Minute, PeerTimeout: 30 * time.Second,
	}
	got, err := Config{}.withEnvironment(launcher.Place{Address: "head:1"})
	require.NoError(t, err)
	require.Equal(t, want, got)

	want.Backend, want.Addr, want.Interface = "local", "mine:1", "eth0"
	got, err = Config{Backend: "Local", Addr: "tcp://mine:1", Interface: "eth0 "}.withEnvironment(launcher.Place{Address: "head:1"})
	require.NoError(t, err)
	require.Equal(t, want, got)
}

func TestAWrongSettingIsNamed(t *testing.T) {
	t.Setenv("VARFLOW_TLS", "maybe")
	t.Setenv("VARFLOW_ADDR", "http://head")
	t.Setenv("VARFLOW_START_TIMEOUT", "1ms")
	_, err := Config{PeerTimeout: 30}.withEnvironment(launcher.Place{Address: "head:1"})
	require.ErrorContains(t, err, `VARFLOW_TLS is "maybe": want`)
	require.ErrorContains(t, err, `VARFLOW_ADDR is "http://head": want`)
	require.ErrorContains(t, err, "StartTimeout (VARFLOW_START_TIMEOUT) is 1ms: want at least 10ms")
	require.ErrorContains(t, err, "PeerTimeout (VARFLOW_PEER_TIMEOUT) is 30ns: want at least 10ms")
}
