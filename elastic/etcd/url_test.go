package etcd

import (
	"net"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/elastic/rendezvous"
)

func TestURLsThatWork(t *testing.T) {
	for text, want := range map[string]string{
		"etcd://host:4001/jobs/42":            "etcd://host:4001/jobs/42",
		"etcd://host/jobs/42/":                "etcd://host:2379/jobs/42",
		"etcds://a.b_c-d/j?":                  "etcds://a.b_c-d:2379/j",
		"etcd://a:1,b, 10.0.0.1/j":            "etcd://a:1,b:2379,10.0.0.1:2379/j",
		"etcd://[::1],[fe80::1%25eth0]:7/j":   "etcd://[::1]:2379,[fe80::1%eth0]:7/j",
		"etcd://[fe80::1%eth0]/my%20job":      "etcd://[fe80::1%eth0]:2379/my job",
		"etcds://u:p@a,b/j?cacert=/x&key=/y&": "etcds://a:2379,b:2379/j",
	} {
		l, err := parseURL(text)
		require.NoError(t, err, text)
		assert.Equal(t, want, l.String())
	}

	l, err := parseURL("etcds://m%65:a@b:c+%2F@host/j?cacert=/a+b/c%26d=.pem")
	require.NoError(t, err)
	assert.Equal(t, []string{"me", "a@b:c+/", "/a+b/c&d=.pem"}, []string{l.user, l.password, l.query["cacert"]})
}

// Each of these fails before any connection is made.
func TestWrongSettingsAreNamedAndShowNoPassword(t *testing.T) {
	dir := t.TempDir()
	junk, empty, missing := filepath.Join(dir, "junk"), filepath.Join(dir, "empty"), filepath.Join(dir, "missing")
	require.NoError(t, os.WriteFile(junk, []byte("hunter2"), 0o600))
	require.NoError(t, os.WriteFile(empty, []byte("\n"), 0o600))

	for _, c := range []struct{ url, variable, want string }{
		{"etcd://me:hunter2@127.0.0.1:1", "", "no path to name the job"},
		{"etcd://me:hunter2@127.0.0.1:1/", "", "no path to name the job"},
		{"etcd://127.0.0.1:1/jobs//0", "", "as if a variable were empty"},
		{"etcd://127.0.0.1:1/jobs/$(UID)", "", "had not been expanded"},
		{"etcd://127.0.0.1:1/a/.varflow/keys", "", `may not have the part ".varflow"`},
		{"etcd://127.0.0.1:1/a/../b", "", `may not have the part ".."`},
		{"etcd://127.0.0.1:1/100%", "", "write it as %25"},
		{"etcd:///job", "", "endpoint 1 is no HOST"},
		{"etcd://127.0.0.1:1,/job", "", "endpoint 2 is no HOST"},
		{"etcd://127.0.0.1:1,etcd://127.0.0.1:2/job", "", "no scheme of its own"},
		{"etcd://http://127.0.0.1:1/job", "", "no scheme of its own"},
		{"etcd://::1/job", "", "[::1]:2379"},
		{"etcd://127.0.0.256/job", "", "endpoint 1"},
		{"etcd://127.0.0.1:0/job", "", "endpoint 1"},
		{"etcd://127.0.0.1:65536/job", "", "endpoint 1"},
		{"etcd://me:hunter2/job", "", "endpoint 1"},
		{"etcd://me:1/hunter2@127.0.0.1:1/job", "", "%2F"},
		{"etcd://me:hunter2?x@127.0.0.1:1/job", "", "%3F"},
		{"etcd://me:hunter2#@127.0.0.1:1/job", "", "%23"},
		{"etcd://me:hunter2%@127.0.0.1:1/job", "", "write it as %25"},
		{"etcd://127.0.0.1:1/job?password=hunter2", "", `unknown key "password": the keys are cacert, cert, key, password-file`},
		{"etcds://127.0.0.1:1/job?cacert=", "", "cacert names no file"},
		{"etcds://127.0.0.1:1/job?key=a&key=b", "", "key twice"},

		{"etcd://me@127.0.0.1:1/job", "", "a user but no password"},
		{"etcd://127.0.0.1:1/job", "VARFLOW_ETCD_PASSWORD=hunter2", "a password but no user"},
		{"etcd://me@127.0.0.1:1/job", "VARFLOW_ETCD_PASSWORD_FILE=hunter2", "VARFLOW_ETCD_PASSWORD_FILE cannot be read"},
		{"etcd://me@127.0.0.1:1/job?password-file=" + empty, "", "the URL's password-file names an empty file"},
		{"etcd://127.0.0.1:1/job?cacert=" + junk, "", "the URL's cacert is set, but etcd:// uses no TLS"},
		{"etcd://127.0.0.1:1/job", "VARFLOW_ETCD_KEY=" + junk, "VARFLOW_ETCD_KEY is set, but etcd:// uses no TLS"},
		{"etcds://me:hunter2@127.0.0.1:1/job", "VARFLOW_ETCD_CACERT=" + missing, "VARFLOW_ETCD_CACERT: open " + missing},
		{"etcds://127.0.0.1:1/job?cacert=" + junk, "", "holds no certificate"},
		{"etcds://127.0.0.1:1/job?cert=" + junk, "", "needs both cert and key"},
		{"etcds://127.0.0.1:1/job?cert=" + junk, "VARFLOW_ETCD_KEY=" + junk, "no certificate with its key"},
		{"etcds://127.0.0.1:1/job?cert=" + junk, "VARFLOW_ETCD_KEY=-----BEGIN hunter2", "name of a file, not its contents"},
	} {
		t.Run(c.want, func(t *testing.T) {
			if name, value, ok := strings.Cut(c.variable, "="); ok {
				t.Setenv(name, value)
			}
			_, err := rendezvous.Open(t.Context(), c.url, rendezvous.Config{ProcessID: "a", PeerTimeout: time.Second})
			require.ErrorContains(t, err, c.want, c.url)
			assert.NotContains(t, err.Error(), "hunter2")
		})
	}
}

func TestWhereTheUserAndThePasswordComeFrom(t *testing.T) {
	file := filepath.Join(t.TempDir(), "password")
	require.NoError(t, os.WriteFile(file, []byte("\ufeff in file \r\n"), 0o600))
	check := func(text, wantUser, wantPassword string) {
		t.Helper()
		l, err := parseURL(text)
		require.NoError(t, err)
		creds, err := loadCredentials(l)
		require.NoError(t, err)
		assert.Equal(t, credentials{user: wantUser, password: wantPassword}, creds)
	}

	t.Setenv("VARFLOW_ETCD_USER", "variable\n")
	t.Setenv("VARFLOW_ETCD_PASSWORD_FILE", file)
	check("etcd://host/job", "variable", " in file ")
	t.Setenv("VARFLOW_ETCD_USER", "variable:beside:user")
	check("etcd://host/job", "variable", "beside:user")
	t.Setenv("VARFLOW_ETCD_PASSWORD", "in variable\n")
	check("etcd://host/job", "variable", "in variable")
	check("etcd://url@host/job", "url", "in variable")
	check("etcd://host/job?password-file="+file, "variable", " in file ")
	check("etcd://url:in-url@host/job?password-file="+file, "url", "in-url")
}

func TestALeaseLivesForWholeSeconds(t *testing.T) {
	for given, want := range map[time.Duration]time.Duration{
		1: time.Second, time.Second: time.Second, time.Second + 1: 2 * time.Second, 1<<63 - 1: 365 * 24 * time.Hour,
	} {
		assert.Equal(t, want, wholeSeconds(given))
	}
}

func FuzzParseURL(f *testing.F) {
	f.Add("p@ss/word", "a:1,[::1%25lo],10.0.0.1/jobs/42/?cacert=x&key=y")
	f.Add("", "host//%2F.varflow#")
	f.Fuzz(func(t *testing.T, password, rest string) {
		bare, bareErr := parseURL("etcd://" + rest)
		if strings.Contains(rest, "@") {
			return
		}
		l, err := parseURL("etcd://" + url.UserPassword("me", password).String() + "@" + rest)
		require.Equal(t, bareErr, err, "the password has a part in the error")
		if err != nil {
			return
		}
		require.Equal(t, password, l.password)
		require.Equal(t, bare.String(), l.String())
		require.Regexp(t, `^(/[^/]+)+$`, l.path)
		require.Equal(t, 1, strings.Count(strings.ReplaceAll(newLayout(l.path).prefix, "/", "//"), "/"+reservedPart+"/"))
		for _, endpoint := range l.endpoints {
			_, _, err := net.SplitHostPort(endpoint)
			require.NoError(t, err)
		}
	})
}
