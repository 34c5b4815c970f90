package jobfolder

import (
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAFolderAsUsersTypeIt(t *testing.T) {
	home, err := os.UserHomeDir()
	require.NoError(t, err)
	for address, want := range map[string]string{
		"job": "job", " /tmp/my job\n": "/tmp/my job", "../job/": "../job/", "./a:b": "./a:b", "runs/12:30": "runs/12:30",
		"/tmp/a://b": "/tmp/a://b", "a%20b": "a%20b", "file": "file", "~": home, "~/job": home + "/job", "./~": "./~",

		"file:///tmp/job": "/tmp/job", "FILE:///tmp/job": "/tmp/job", "file:/tmp/job": "/tmp/job", "file:job": "job",
		"file://job": "job", "file://runs/job": "runs/job", "file://./job": "./job", "file://~/job": home + "/job",
		"file://LocalHost/tmp/job": "/tmp/job", "file:localhost/job": "localhost/job", "file:///my job": "/my job",
		"file:///my%20job": "/my job", "file:///100%": "/100%", "file:///run#1?": "/run#1?",
	} {
		dir, isFolder := Path(address)
		assert.True(t, isFolder, address)
		assert.Equal(t, filepath.FromSlash(want), dir, address)
	}
}

func TestWindowsDrives(t *testing.T) {
	for address, want := range map[string]string{
		`C:\job`: `C:\job`, "c:/job": "c:/job", "C://job": "C://job", `\\host\share\job`: `\\host\share\job`,
		"file:///C:/job": "C:/job", "file://C:/job": "C:/job", `file:C:\job`: `C:\job`, "file://localhost/C:/job": "C:/job",
	} {
		_, dir, err := parse(address, true)
		assert.NoError(t, err, address)
		assert.Equal(t, want, dir, address)
	}
	_, _, err := parse(`C:\job`, false)
	assert.ErrorContains(t, err, "neither a URL nor a path")
}

func TestWhatIsNoFolder(t *testing.T) {
	scheme, _, err := Parse(" ETCD://host:2379/job")
	require.NoError(t, err)
	assert.Equal(t, "etcd", scheme)
	_, isFolder := Path("etcd://host:2379/job")
	assert.False(t, isFolder)

	const neither = "neither a URL nor a path"
	for address, want := range map[string]string{
		"host:2379": neither, "10.0.0.1:2379/job": neither, "[::1]:2379": neither, "etcd:host": neither, "etcd:/host": neither,
		"://host": neither, "user:hunter2@host": neither,
		`"etcd://host"`: "not expanded", "$JOB/x": "not expanded",
		"etcd//user:hunter2@host/job": "lacks the colon", "file///tmp/job": "lacks the colon",
		"": "no folder", "file:": "no folder", "file://": "no folder", "file://localhost": "no folder", "~other/job": "home folder",
	} {
		_, _, err := Parse(address)
		require.ErrorContains(t, err, want, address)
		assert.NotContains(t, err.Error(), "hunter2")
		_, isFolder := Path(address)
		assert.False(t, isFolder, address)
	}
}

func FuzzParse(f *testing.F) {
	for _, address := range []string{"job", "~/job", "file://localhost/a%20b", "file:///C:/job", "ETCD://host", "host:1"} {
		f.Add(address, false)
		f.Add(address, true)
	}
	f.Fuzz(func(t *testing.T, address string, windows bool) {
		scheme, dir, err := parse(address, windows)
		assert.Equal(t, err == nil && scheme == Scheme, dir != "")
		if err == nil && scheme != Scheme {
			assert.True(t, strings.HasPrefix(strings.ToLower(strings.TrimSpace(address)), scheme+"://"))
		}
	})
}

func TestAllWhoRaceGetOnePrivateSecret(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "new", "job")
	secrets := make([]string, 8)
	var all sync.WaitGroup
	for i := range secrets {
		all.Go(func() {
			var err error
			secrets[i], err = Secret(dir)
			assert.NoError(t, err)
		})
	}
	all.Wait()
	for _, secret := range secrets {
		assert.Equal(t, secrets[0], secret)
	}
	other, err := Secret(t.TempDir())
	require.NoError(t, err)
	assert.NotEqual(t, secrets[0], other)

	files, err := os.ReadDir(dir)
	require.NoError(t, err)
	assert.Len(t, files, 1)
	for _, path := range []string{dir, filepath.Join(dir, "secret")} {
		info, err := os.Stat(path)
		require.NoError(t, err)
		assert.True(t, info.Mode()&0o077 == 0 || runtime.GOOS == "windows", "%s has the mode %v", path, info.Mode())
	}
}

func TestASecretThatIsThereAlready(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "secret")
	require.NoError(t, os.WriteFile(path, []byte("typed by hand\n"), 0o600))
	secret, err := Secret(dir)
	require.NoError(t, err)
	assert.Equal(t, "typed by hand", secret)

	require.NoError(t, os.WriteFile(path, nil, 0o600))
	_, err = Secret(dir)
	assert.ErrorContains(t, err, "is empty")
	_, err = Secret(path)
	assert.ErrorContains(t, err, "cannot keep the job's secret")
}
